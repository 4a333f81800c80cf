"""Walks over a graph. None recurses, since a chain may be 100,000 nodes long."""

from collections.abc import Callable, Container, Iterable
from typing import TypeVar

from graphopt.ir import Value
from graphopt.ir.graph import Graph
from graphopt.ir.node import Node

T = TypeVar("T")

BACK_EDGE_OPS = frozenset({"NextIteration", "RefNextIteration"})


def reachable(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> dict[T, None]:
    """The starts and all that they lead to, as an ordered set."""
    seen = dict.fromkeys(starts)
    pending = list(seen)
    while pending:
        for item in neighbours(pending.pop()):
            if item not in seen:
                seen[item] = None
                pending.append(item)
    return seen


def post_order(
    starts: Iterable[T], dependencies: Callable[[T], Iterable[T]], done: Container[T] = ()
) -> list[T]:
    """Each item after its dependencies, leaving out those `done`. A cycle is cut where met."""
    order: list[T] = []
    seen: set[T] = set()
    for start in starts:
        if start in seen or start in done:
            continue
        seen.add(start)
        stack = [(start, iter(dependencies(start)))]
        while stack:
            item, remaining = stack[-1]
            for dependency in remaining:
                if dependency not in seen and dependency not in done:
                    seen.add(dependency)
                    stack.append((dependency, iter(dependencies(dependency))))
                    break
            else:
                order.append(item)
                stack.pop()
    return order


def forward_predecessors(node: Node) -> list[Node]:
    """Predecessors without the back edges of v1 loops."""
    return [p for p in node.graph.predecessors(node) if p.op not in BACK_EDGE_OPS]


def topological_order(graph: Graph) -> list[Node]:
    """Producers before readers. A graph that is already in order keeps it."""
    return post_order(graph, forward_predecessors)


def ancestors(nodes: Iterable[Node], stop_at: Container[str] = ()) -> dict[Node, None]:
    """The nodes and all that they wait for, without looking behind the names in `stop_at`."""
    return reachable(nodes, lambda n: () if n.name in stop_at else n.graph.predecessors(n))


def descendants(nodes: Iterable[Node]) -> dict[Node, None]:
    return reachable(nodes, lambda node: node.graph.successors(node))


def sole_reader(node: Node) -> Node | None:
    """The node that reads the first output, when nothing else depends on `node`."""
    edges = node.graph.data_edges(node)
    if len(edges) != 1 or edges[0][0] or node.name in node.graph.pinned:
        return None
    return None if node.graph.control_outputs(node) else edges[0][1]


def behind_identities(value: Value, others: Container[str] = ()) -> Value:
    """It also looks behind the `others`, which must hand each input on to the same port."""
    while value.node.op == "Identity" or value.node.op in others:
        value = value.node.inputs[value.port]
    return value
