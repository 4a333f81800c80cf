"""Takes out of a plain copy the ops that only calls and exports put there."""

from collections.abc import Iterator, Mapping

import networkx as nx

from graphopt.analysis import op_kinds
from graphopt.ir import ARGUMENT
from graphopt.ir.graph import CONTROL

SCAFFOLDING = op_kinds.ops("Identity IdentityN RefIdentity NoOp")


def inputs_of(graph: nx.MultiDiGraph, name: str) -> dict[int, tuple[str, int]]:
    """The source and its port, for each slot in order."""
    edges = ((source, e) for source, each in graph.pred[name].items() for e in each.values())
    return dict(sorted((e["slot"], (s, e["port"])) for s, e in edges if e["slot"] != CONTROL))


def waits_of(graph: nx.MultiDiGraph, name: str) -> dict[str, int]:
    """The sources of its control edges. In a condensed copy, one from a v1 branch has a port."""
    return {s: edges[CONTROL]["port"] for s, edges in graph.pred[name].items() if CONTROL in edges}


def writes_of(graph: nx.MultiDiGraph) -> dict[str, list[str]]:
    """The ops that write each variable or table of a condensed copy."""
    found: dict[str, list[str]] = {}
    for name, state in graph.nodes(data="state"):
        if state == "writes" and 0 in (inputs := inputs_of(graph, name)):
            op = graph.nodes[holder := inputs[0][0]]["op"]
            if op in op_kinds.VARIABLES or "Table" in op or op == ARGUMENT:
                found.setdefault(holder, []).append(name)
    return found


def condensed(graph: nx.MultiDiGraph) -> nx.MultiDiGraph:
    """It has no unread constants. Its control edges order a write, or put an op in a v1 branch."""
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
    for source, port, name in _conditions(graph, result, behind):
        result.add_edge(source, name, CONTROL, port=port, slot=CONTROL)
    idle = [name for name, op in result.nodes(data="op") if op == "Const" and not result.succ[name]]
    result.remove_nodes_from([name for name in idle if "input" not in result.nodes[name]])
    return result


def _conditions(
    graph: nx.MultiDiGraph, kept: nx.MultiDiGraph, behind: Mapping[tuple[str, int], tuple[str, int]]
) -> Iterator[tuple[str, int, str]]:
    """A source and its port, and an op that is skipped if a Switch leaves that port dead."""
    switched: set[str] = set()
    handed_on: dict[str, dict[tuple[str, int], None]] = {}
    for name, op in graph.nodes(data="op"):
        if op not in op_kinds.SWITCHES and switched.isdisjoint(graph.pred[name]):
            continue
        switched.add(name)
        found: dict[tuple[str, int], None] = {}
        for source in graph.pred[name]:
            found |= handed_on.get(source, {})
        for source in waits_of(graph, name):
            found[behind.get((source, 0), (source, CONTROL))] = None
        if name in kept:
            yield from ((s, port, name) for s, port in found if s in switched and s in kept)
        else:
            handed_on[name] = found
