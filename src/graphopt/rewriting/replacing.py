"""The guarded replacement for an edit that is not a rule."""

from collections.abc import Sequence

from graphopt.errors import PassError
from graphopt.ir import Graph, Node, Value


def replace_node(node: Node, outputs: Sequence[Value]) -> None:
    """The outputs' producers take over the node's readers and waits, and its name if it is fetched.

    They must be new, or wait for the same nodes already.
    """
    graph, producers = node.graph, list(dict.fromkeys(value.node for value in outputs))
    if node.name in graph.fed or any(v.node is node for new in producers for v in new.inputs):
        raise PassError(f"A pass replaces {node.name}, which the caller feeds or the result reads.")
    for new in producers:
        for before in node.control_inputs:
            graph.add_control(before, new)
    graph.hand_over(node, outputs)
    graph.remove(node)
    if node.name in graph.pinned:
        stand_in(graph, node.name, outputs)


def stand_in(graph: Graph, name: str, values: Sequence[Value]) -> None:
    """Keep a name that is fetched, after its node has gone."""
    dtypes = [value.dtype or "invalid" for value in values]
    if len(values) == 1:
        graph.add("Identity", name, values, {"T": dtypes[0]})
    else:
        graph.add("IdentityN", name, values, {"T": dtypes})
