"""Removes nodes and control edges that no longer do anything."""

from collections.abc import Iterable

from graphopt.analysis import calls
from graphopt.ir import Graph, Node, Program
from graphopt.ir.custom_gradients import paired_gradients
from graphopt.ir.traversal import ancestors, topological_order
from graphopt.rewriting.context import PassContext
from graphopt.rewriting.guards import is_removable
from graphopt.rewriting.replacing import bypass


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


def drop_unread(context: PassContext, nodes: Iterable[Node]) -> None:
    """Remove those of the nodes that nothing reads, and then what only they read.

    Tracing ties each read of a variable to the function's end, so a mere wait keeps nothing.
    """
    pending = list(nodes)
    while pending:
        node = pending.pop()
        graph = node.graph
        if node not in graph or graph.data_edges(node) or not is_removable(context, node):
            continue
        # What waits for it takes over its waits, but not the order that its operands gave it.
        ordering = context.ordering(graph)
        if graph.control_outputs(node) and (
            ordering.is_gated(node) or any(ordering.after(value.node) for value in node.inputs)
        ):
            continue
        pending += [value.node for value in node.inputs]
        bypass(node)


def keep_only(program: Program, wanted: Iterable[Node]) -> None:
    """Remove all that neither these nodes of the main graph need, nor loading does."""
    restore = program.main_nodes(program.meta.saver_def.restore_op_name)
    for graph in program.graphs:
        if graph.is_function:
            live = {*graph.arguments, *calls.live_nodes(graph)}
        else:
            live = set(ancestors([*wanted, *restore, *program.init_nodes]))
        for node in (node for node in graph if node not in live):
            graph.remove(node)
            graph.pinned.discard(node.name)
    paired = [f for pair in paired_gradients(program).items() for f in pair]
    roots = [program.main, *filter(None, map(program.functions.get, paired))]
    used = calls.CallGraph(program).below(roots)
    program.functions = {name: f for name, f in program.functions.items() if f in used}
