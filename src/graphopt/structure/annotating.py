"""Writes costs, measured times and blockers on the nodes of a flattened copy."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

import networkx as nx

from graphopt.analysis.calls import CallGraph, callee, without_calls
from graphopt.cost import Estimate
from graphopt.cost.results import OpCost
from graphopt.display import printable
from graphopt.errors import InputError
from graphopt.grouping import grouped
from graphopt.ir import Program
from graphopt.ir.types import format_shape
from graphopt.measure.timing.profiling import Profile
from graphopt.porting.blockers import Blocker
from graphopt.structure.condensing import SCAFFOLDING
from graphopt.structure.copying import STORED, origin_of

_TOTALS = ("predicted_seconds", "macs", "flops", "bytes", "runs")
_ADDITIVE = (*_TOTALS, "measured_seconds")


def add_costs(graph: nx.MultiDiGraph, costs: Estimate | Profile) -> None:
    estimate = costs.estimate if isinstance(costs, Profile) else costs
    if estimate is None:
        raise InputError("That profile is of a converted file. Give one of this model, or True.")
    graph.graph["predicted_seconds"] = float(estimate.predicted_seconds)
    clusters: dict[str, list[str]] = {}
    for name, op in _priced(graph, estimate.ops):
        data = graph.nodes[name]
        for total in _TOTALS[:-1] if op.is_backward else _TOTALS:
            amount = (float if total == "predicted_seconds" else int)(getattr(op, total))
            data[total] = data.get(total, 0) + amount
        if not op.is_backward:
            data["bound"] = op.bound
            if op.fused_into:
                data["fused_into"] = _plain(op.fused_into)
        if op.cluster is not None:
            clusters.setdefault(_plain(op.cluster), []).append(name)
    if isinstance(costs, Profile):
        _add_times(graph, costs, clusters)


def carry_costs(flat: nx.MultiDiGraph, graph: nx.MultiDiGraph) -> None:
    """To a copy that has each function once. Its nodes get the totals over all their calls."""
    graph.graph.update(flat.graph)
    stored = {origin_of(data): data for _, data in graph.nodes(data=True)}
    for _, data in flat.nodes(data=True):
        for total in (key for key in _ADDITIVE if key in data):
            own = stored[origin_of(data)]
            own[total] = own.get(total, 0) + data[total]


def add_blockers(graph: nx.MultiDiGraph, program: Program, blockers: Iterable[Blocker]) -> None:
    nodes, call_graph = [data for _, data in graph.nodes(data=True)], CallGraph(program)
    by_origin = grouped(nodes, origin_of)
    by_function = grouped(nodes, lambda data: data.get("function"))
    by_name = grouped(nodes, lambda data: (data["op"], data["name"]))
    by_node = grouped(nodes, lambda data: (data["op"], data.get("node")))
    for blocker in blockers:
        function, node = printable(blocker.function), printable(blocker.node)
        found = [data for data in by_origin.get((function, node), ()) if data["op"] == blocker.op]
        home = program.functions.get(blocker.function, program.main)
        if not found and blocker.node in home and (body := callee(program, home[blocker.node])):
            # The call itself is not in the copy, so what it computes stands for it.
            inside = (by_function.get(printable(f.name), ()) for f in call_graph.below([body]))
            found = [d for each in inside for d in each if d["op"] not in STORED | SCAFFOLDING]
        # A converter blames a node of the frozen graph, whose name has its calls in front.
        found = found or by_name.get((blocker.op, _plain(node)), [])
        for data in found or by_node.get((blocker.op, node), []):
            if "blocker" not in data or ("remedy" in data and not blocker.remedy):
                data.pop("remedy", None)
                data["blocker"] = printable(blocker.reason)
                data.update({"remedy": blocker.remedy} if blocker.remedy else {})


def _plain(name: str) -> str:
    return printable(without_calls(name).rstrip("/"))


def _by_name(graph: nx.MultiDiGraph) -> dict[str, list[str]]:
    return grouped(graph, lambda key: str(graph.nodes[key]["name"]))


def _priced(graph: nx.MultiDiGraph, ops: Iterable[OpCost]) -> Iterator[tuple[str, OpCost]]:
    """Two calls of a function, or two branches, have ops of one name. Their shapes may differ."""
    namesakes, taken = _by_name(graph), set[str]()
    waiting: dict[tuple[str, ...], deque[str]] = defaultdict(deque)
    for key, data in graph.nodes(data=True):
        waiting[data["name"], data["op"]].append(key)
        waiting[data["name"], data["op"], data.get("shape", "").partition(" ")[0]].append(key)

    def first_free(*likeness: str) -> str | None:
        keys = waiting[likeness]
        while keys and keys[0] in taken:
            keys.popleft()
        return keys[0] if keys else None

    for op in ops:
        name = _plain(op.name.partition("/gradient/")[0] if op.is_backward else op.name)
        if name in namesakes:
            free = first_free(name, op.op, format_shape(op.shape)) or first_free(name, op.op)
            taken.add(key := free or namesakes[name][0])
            yield key, op


def _add_times(graph: nx.MultiDiGraph, profile: Profile, clusters: dict[str, list[str]]) -> None:
    """The nodes behind one kernel, such as an XLA cluster, share its time as predicted."""
    namesakes, unplaced = _by_name(graph), 0.0
    for kernel in profile.kernels:
        name = _plain(kernel.name)
        keys = namesakes.get(name) or clusters.get(_plain(name.removesuffix("xla")), [])
        shares = {key: graph.nodes[key].get("predicted_seconds", 0) for key in keys}
        total = sum(shares.values())
        for key, share in shares.items():
            seconds = kernel.measured_seconds * (share / total if total else 1 / len(shares))
            data = graph.nodes[key]
            data["measured_seconds"] = data.get("measured_seconds", 0) + float(seconds)
        unplaced += 0 if keys else kernel.measured_seconds
    graph.graph["measured_seconds"] = float(profile.latency_seconds)
    graph.graph["unplaced_seconds"] = float(unplaced)
