"""Removes nodes and control edges that no longer do anything."""

from graphopt.ir import ARGUMENT, Graph, Node
from graphopt.ir.traversal import ancestors, topological_order
from graphopt.rewriting.context import PassContext
from graphopt.rewriting.guards import is_removable
from graphopt.rewriting.replacing import bypass


def drop_unread_reads(context: PassContext, graph: Graph) -> None:
    """Tracing ties each read of a variable to the function's end, which keeps unused ones alive."""
    ordering = context.ordering(graph)
    unread = [
        node
        for node in graph.find("ReadVariableOp")
        if not graph.data_edges(node) and node.name not in graph.pinned
        if not ordering.is_gated(node) and node.inputs[0].node.op in (ARGUMENT, "VarHandleOp")
    ]
    for node in unread:
        bypass(node)


def drop_idle_waits(context: PassContext, graph: Graph) -> list[Node]:
    """Remove each wait for a constant, and each NoOp that only hands a wait on."""
    removed = []
    for node in topological_order(graph):
        if node.op == "Const" and not node.control_inputs:
            for after in graph.control_outputs(node):
                graph.remove_control(node, after)
        elif node.op == "NoOp" and node.name not in graph.pinned:
            before, after_count = len(node.control_inputs), graph.successor_count(node)
            if min(before, after_count) <= 1 and not context.ordering(graph).is_gated(node):
                bypass(node)
                removed.append(node)
    return removed


def drop_dead_nodes(context: PassContext, graph: Graph) -> list[Node]:
    live = ancestors(node for node in graph if not is_removable(context, node))
    dead = [node for node in graph if node not in live]
    for node in dead:
        graph.remove(node)
    return dead
