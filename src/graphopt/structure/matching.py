"""Pairs the nodes of two condensed copies, and says which of them differ."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import networkx as nx

from graphopt.grouping import grouped
from graphopt.ir.graph import CONTROL
from graphopt.structure.condensing import inputs_of, waits_of
from graphopt.structure.copying import STORED
from graphopt.structure.describing import ATTR

VALUE = "value"
LOADED = "loaded"
"""On a node: what stands for the value that a loader gives it."""
# They only name things, and each export makes them up anew.
_NAMING = {
    ATTR + name
    for name in ("shared_name", "use_node_name_sharing", "container", "debug_name", "_XlaScope")
}


@dataclass(frozen=True)
class NodeChange:
    kind: Literal["added", "removed", "changed"]
    op: str
    before: str | None
    """The node in `to_networkx` of the first model."""
    after: str | None
    details: tuple[str, ...] = ()
    """For a changed node, what differs."""


def content_of(graph: nx.MultiDiGraph, name: str, digests: Mapping[str, str]) -> dict[str, Any]:
    """What a node does, whatever it is called and whatever it reads."""
    data = graph.nodes[name]
    content = {
        key.removeprefix(ATTR): value
        for key, value in data.items()
        if key.startswith(ATTR) and key not in _NAMING
    }
    holders = [data]
    if data["op"] == "ReadVariableOp":
        holders = [graph.nodes[source] for source, _ in inputs_of(graph, name).values()]
    for holder in holders:
        if "variable" in holder or LOADED in holder:
            content[VALUE] = digests.get(holder.get("variable", "")), holder.get(LOADED)
    # The names of an op's own attributes have no spaces.
    content |= {f"the {k}": data[k] for k in ("op", "device", "input", "output") if k in data}
    if data["op"] not in STORED:
        content["compiled by XLA"] = data.get("compiled", False)
    return content


class _Side:
    def __init__(self, graph: nx.MultiDiGraph, digests: Mapping[str, str]) -> None:
        self.graph = graph
        self.nodes: dict[str, dict[str, Any]] = dict(graph.nodes(data=True))
        self.inputs = {name: inputs_of(graph, name) for name in graph}
        self.content = {name: content_of(graph, name, digests) for name in graph}
        self.partners: dict[str, str] = {}
        # Those that depend on an input, and those that the graph alone decides.
        self.computed: set[str] = set()
        self.constant: set[str] = set()
        for name, data in self.nodes.items():
            sources = [source for source, _ in self.inputs[name].values()]
            if "input" in data or "output" in data or self.computed.intersection(sources):
                self.computed.add(name)
            elif data["op"] == "Const" or (
                sources and "state" not in data and self.constant.issuperset(sources)
            ):
                self.constant.add(name)

    def histories(self, numbers: dict[Hashable, int], with_values: bool) -> dict[str, int]:
        """A number for each node, which stands for it and all that it is computed from."""
        found: dict[str, int] = {}
        for name, content in self.content.items():
            own = frozenset(item for item in content.items() if with_values or item[0] != VALUE)
            sources = tuple(
                (found.get(source), port) for source, port in self.inputs[name].values()
            )
            found[name] = numbers.setdefault((own, sources), len(numbers))
        return found

    def neighbours(self, name: str) -> dict[Hashable, list[str]]:
        """The unpaired ones, by op and by the way that they are wired to the node."""
        wired = [
            (other, (is_reader, self.nodes[other]["op"], edge["port"], slot))
            for is_reader, around in enumerate((self.graph.pred, self.graph.succ))
            for other, edges in around[name].items()
            if other not in self.partners
            for slot, edge in edges.items()
            if slot != CONTROL
        ]
        return {way: [n for n, _ in group] for way, group in grouped(wired, lambda w: w[1]).items()}


def node_changes(
    graphs: Iterable[nx.MultiDiGraph], digests: Iterable[Mapping[str, str]]
) -> tuple[list[NodeChange], dict[str, str]]:
    """Also the first's nodes' partners. `digests` has each model's weights by their `variable`."""
    first, second = map(_Side, graphs, digests)
    numbers: dict[Hashable, int] = {}
    exact = {side: side.histories(numbers, with_values=True) for side in (first, second)}
    loose = {side: side.histories(numbers, with_values=False) for side in (first, second)}

    def named(side: _Side, name: str) -> str:
        return str(side.nodes[name]["name"])

    def untouched(side: _Side, name: str) -> Hashable:
        return side if "variable" in side.nodes[name] else (exact[side][name], named(side, name))

    # Names are renumbered between exports, so what a node computes counts first. Constants and
    # variables look alike and have names like Const_3, so the nodes that read them pair them.
    _pair(first, second, untouched, only_computed=False)
    for key in (
        lambda s, n: (loose[s][n], named(s, n)),
        lambda s, n: exact[s][n],
        lambda s, n: loose[s][n],
        lambda s, n: (named(s, n), s.nodes[n]["op"]),
        named,
    ):
        _pair(first, second, key, only_computed=True)
    _pair_neighbours(first, second)
    _pair(first, second, lambda s, n: exact[s][n], only_computed=False)
    _pair(first, second, named, only_computed=False)
    _pair_neighbours(first, second)

    changes = []
    for after, data in second.nodes.items():
        before = second.partners.get(after)
        if before is None:
            changes.append(NodeChange("added", data["op"], None, after))
        elif details := (
            *_other_content(first.content[before], second.content[after]),
            *_other_wiring(first, second, before, exact),
        ):
            changes.append(NodeChange("changed", data["op"], before, after, details))
    gone = (name for name in first.nodes if name not in first.partners)
    changes += [NodeChange("removed", first.nodes[n]["op"], n, None) for n in gone]
    return changes, first.partners


def _join(first: _Side, second: _Side, pairs: Iterable[tuple[str, str]]) -> list[str]:
    joined = []
    for before, after in pairs:
        if before not in first.partners and after not in second.partners:
            first.partners[before], second.partners[after] = after, before
            joined.append(before)
    return joined


def _pair(
    first: _Side, second: _Side, key: Callable[[_Side, str], Hashable], only_computed: bool
) -> None:
    """Unpaired nodes of the same key pair up in their order."""

    def groups(side: _Side) -> dict[Hashable, list[str]]:
        free = (name for name in side.nodes if name not in side.partners)
        wanted = (name for name in free if not only_computed or name in side.computed)
        return grouped(wanted, lambda name: key(side, name))

    others = groups(second)
    for found, names in groups(first).items():
        _join(first, second, zip(names, others.get(found, ()), strict=False))


def _pair_neighbours(first: _Side, second: _Side) -> None:
    pending = list(first.partners)
    while pending and len(first.partners) < min(len(first.nodes), len(second.nodes)):
        before = pending.pop()
        others = second.neighbours(first.partners[before])
        for way, names in first.neighbours(before).items():
            pending += _join(first, second, zip(names, others.get(way, ()), strict=False))


def _other_content(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    if before["the op"] != after["the op"]:
        yield f"was {before['the op']}"
        return
    # Which placeholders a bare graph's outputs need is a matter of its signature.
    one_sided = {"the input"} - (before.keys() & after.keys())
    for key in sorted((before.keys() | after.keys()) - one_sided):
        old, new = before.get(key, "(default)"), after.get(key, "(default)")
        if old != new:
            yield VALUE if key == VALUE else f"{key}: {old} -> {new}"


def _other_wiring(
    first: _Side, second: _Side, before: str, exact: Mapping[_Side, Mapping[str, int]]
) -> Iterator[str]:
    """An input from an added or removed node is that node's change, not its reader's."""
    after = first.partners[before]
    old, new = first.inputs[before], second.inputs[after]
    if old.keys() != new.keys():
        yield f"inputs: {len(old)} -> {len(new)}"
        return
    for slot, (was, old_port) in old.items():
        now, new_port = new[slot]
        is_equal = was in first.constant and exact[first][was] == exact[second][now]
        is_same = old_port == new_port and (is_equal or first.partners.get(was) == now)
        if not is_same and was in first.partners and now in second.partners:
            yield f"input {slot}: {was}:{old_port} -> {now}:{new_port}"
    waited, waits = waits_of(first.graph, before), waits_of(second.graph, after)
    expected = {first.partners[n]: port for n, port in waited.items() if n in first.partners}
    if expected != {n: port for n, port in waits.items() if n in second.partners}:
        yield "waits for other ops"
