"""Takes out of a plain copy the ops that only calls and exports put there."""

import networkx as nx

from graphopt.analysis import op_kinds
from graphopt.ir.graph import CONTROL

SCAFFOLDING = op_kinds.ops("Identity IdentityN RefIdentity NoOp")


def inputs_of(graph: nx.MultiDiGraph, name: str) -> dict[int, tuple[str, int]]:
    """The source and its port, for each slot in order."""
    edges = ((source, e) for source, each in graph.pred[name].items() for e in each.values())
    return dict(sorted((e["slot"], (s, e["port"])) for s, e in edges if e["slot"] != CONTROL))


def waits_of(graph: nx.MultiDiGraph, name: str) -> list[str]:
    return [source for source, edges in graph.pred[name].items() if CONTROL in edges]


def condensed(graph: nx.MultiDiGraph) -> nx.MultiDiGraph:
    """It has no unread constants, and only the control edges between a write and other state."""
    result = nx.MultiDiGraph(**graph.graph)
    result.add_nodes_from(
        (name, data)
        for name, data in graph.nodes(data=True)
        if data["op"] not in SCAFFOLDING or "input" in data or "blocker" in data
    )
    behind: dict[tuple[str, int], tuple[str, int]] = {}
    handed_on: dict[str, dict[str, None]] = {}
    for name, data in graph.nodes(data=True):
        inputs = inputs_of(graph, name)
        waits: dict[str, None] = {}
        if name not in result or "state" in data:
            direct = waits_of(graph, name)
            waits = {source: None for source in direct if "state" in graph.nodes[source]}
            for source in (*direct, *(source for source, _ in inputs.values())):
                waits |= handed_on.get(source, {})
        if name not in result:
            behind.update(((name, slot), behind.get(port, port)) for slot, port in inputs.items())
            handed_on[name] = waits
            continue
        for slot, given in inputs.items():
            source, port = behind.get(given, given)
            if source in result:
                result.add_edge(source, name, slot, port=port, slot=slot)
        for source in waits:
            if source in result and "writes" in (data["state"], result.nodes[source]["state"]):
                result.add_edge(source, name, CONTROL, port=CONTROL, slot=CONTROL)
    idle = [name for name, op in result.nodes(data="op") if op == "Const" and not result.succ[name]]
    result.remove_nodes_from([name for name in idle if "input" not in result.nodes[name]])
    return result
