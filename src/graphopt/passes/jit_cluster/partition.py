"""Groups nodes so that running each group as one op creates no cycle."""

from collections.abc import Hashable, Mapping

import networkx as nx

from graphopt.grouping import grouped
from graphopt.ir import Graph, Node
from graphopt.ir.traversal import BACK_EDGE_OPS, post_order


def inseparable_units(graph: Graph) -> list[list[Node]]:
    """Every node, producers first, in groups that go into a cluster whole or not at all.

    A TensorList cannot cross into XLA or out of it, so all that touch one belong together, along
    with whatever lies between them. The cycle of a v1 loop forms a group too.
    """
    lists = [
        (value.node, node) for node in graph for value in node.inputs if value.dtype == "variant"
    ]
    if not lists and not graph.find(*BACK_EDGE_OPS):
        return [[node] for node in post_order(graph, graph.predecessors)]
    linked = nx.DiGraph()
    linked.add_nodes_from(graph)
    linked.add_edges_from((before, node) for node in graph for before in graph.predecessors(node))
    linked.add_edges_from((reader, source) for source, reader in lists)
    position = {node: index for index, node in enumerate(post_order(graph, graph.predecessors))}
    unit_of = {
        node: unit
        for component in nx.strongly_connected_components(linked)
        for unit in [tuple(sorted(component, key=position.__getitem__))]
        for node in unit
    }
    ordered = post_order(
        (unit_of[node] for node in position),
        lambda unit: (unit_of[p] for node in unit for p in graph.predecessors(node)),
    )
    return [list(unit) for unit in ordered]


def convex_groups(units: list[list[Node]], colours: Mapping[Node, Hashable]) -> list[list[Node]]:
    """Connected groups of nodes of one colour, each in topological order.

    A node's stage counts how often a path to it has left a colour. Stages only rise along edges
    and rise on each way out of a group, so no path can return to one.
    """
    stages: dict[Node, int] = {}
    groups = nx.utils.UnionFind()
    for unit in units:
        colour = colours.get(unit[0])
        sources = [p for node in unit for p in node.graph.predecessors(node) if p in stages]
        stage = max((stages[p] + (colours.get(p, colour) != colour) for p in sources), default=0)
        stages.update(dict.fromkeys(unit, stage))
        if colour is not None:
            groups.union(*unit, *(p for p in sources if p in colours and stages[p] == stage))
    coloured = [node for node in stages if node in colours]
    members = grouped(coloured, groups.__getitem__).values()
    _sink_feeders(sorted(members, key=lambda nodes: -stages[nodes[0]]), colours, groups)
    return list(grouped(coloured, groups.__getitem__).values())


def _sink_feeders(
    members: list[list[Node]], colours: Mapping[Node, Hashable], groups: nx.utils.UnionFind
) -> None:
    """Join a group to the only one that reads it, as with the preparation of a weight.

    Latest first: whatever joined a group so far is read by that group alone.
    """
    for nodes in members:
        readers = {groups[reader] for node in nodes for reader in node.graph.successors(node)}
        readers.discard(groups[nodes[0]])
        if len(readers) == 1 and colours.get(target := readers.pop()) == colours[nodes[0]]:
            groups.union(nodes[0], target)
