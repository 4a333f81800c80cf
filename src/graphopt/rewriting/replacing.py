"""For edits that are not rules: the guarded replacement, waits, and removals."""

from collections.abc import Collection, Iterable, Sequence

from graphopt.errors import PassError
from graphopt.ir import Graph, Node, Value


def replace_node(node: Node, outputs: Sequence[Value]) -> None:
    """The outputs' producers take over the node's readers and waits, and its name if it is fetched.

    They must be new, or wait for the same nodes already.
    """
    graph, producers = node.graph, list(dict.fromkeys(value.node for value in outputs))
    if node.name in graph.fed or any(v.node is node for new in producers for v in new.inputs):
        raise PassError(f"A pass replaces {node.name}, which the caller feeds or the result reads.")
    add_waits(node.control_inputs, producers)
    graph.hand_over(node, outputs)
    graph.remove(node)
    if node.name in graph.pinned:
        stand_in(graph, node.name, outputs)


def stand_in(graph: Graph, name: str, values: Sequence[Value]) -> Node:
    """Keep a name that is fetched, after its node has gone."""
    dtypes = [value.dtype or "invalid" for value in values]
    if len(values) == 1:
        return graph.add("Identity", name, values, {"T": dtypes[0]})
    return (
        graph.add("IdentityN", name, values, {"T": dtypes}) if values else graph.add("NoOp", name)
    )


def add_waits(earlier: Iterable[Node], later: Collection[Node]) -> None:
    """Make each of the `later` nodes wait for each of the `earlier`."""
    for before in earlier:
        for after in later:
            after.graph.add_control(before, after)


def bypass(node: Node) -> None:
    """Remove a node that nothing reads. What waited for it waits for what it waited for."""
    add_waits(node.control_inputs, node.graph.control_outputs(node))
    node.graph.remove(node)


def remove_idle(nodes: Iterable[Node]) -> None:
    """In turn, remove each node that nothing reads, waits for or fetches."""
    for node in nodes:
        graph = node.graph
        if node in graph and not graph.successor_count(node) and node.name not in graph.pinned:
            graph.remove(node)
