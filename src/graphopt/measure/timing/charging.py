"""Charges each of TensorFlow's kernels to the op of the stored graph that does its work."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

import networkx as nx

from graphopt.analysis import op_kinds
from graphopt.cost import Estimate, OpCost
from graphopt.cost.estimating import workload_of
from graphopt.grouping import grouped
from graphopt.ir import Program, Signature
from graphopt.measure.timing.kernel_names import (
    inside,
    is_fused,
    kind_of,
    origins,
    plain,
    scopes_around,
    wired_scopes,
)
from graphopt.targets.runner import Arrays
from graphopt.tfapi.profiler import KernelEvent

COMPILED = "(XLA cluster)"
Kernel: TypeAlias = tuple[str, str]
"""Its name and its type."""

_CLUSTER, _CALL, _WIRING = "xla", "(call)", "(wiring)"
_XLA_KERNELS = ("_XlaRun", "XlaLaunch")
# No fusion reaches further back than this many ops, or through one of these kinds.
_LONGEST_FUSION = 12
_HEAVY = frozenset({"Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul", "BatchMatMul", "Einsum"})


class Charges(NamedTuple):
    events: list[KernelEvent]
    """Under the names of the ops that they are charged to."""
    ops: dict[Kernel, list[OpCost]]
    """What each kernel computes. No op is listed twice."""


def dataflow(program: Program, signature: Signature, feeds: Arrays) -> nx.DiGraph:
    """Who reads whom in one call, by the names that an estimate gives the ops."""
    return nx.DiGraph(
        (tensor.producer.name, op.name)
        for op in workload_of(program, signature, feeds).ops
        for tensor in op.inputs
        if tensor.producer is not None
    )


def charge(events: Sequence[KernelEvent], estimate: Estimate, flow: nx.DiGraph) -> Charges:
    ops = grouped((op for op in estimate.ops if op.cluster is None), lambda op: op.name)
    compiled = (op for op in estimate.ops if op.cluster is not None)
    clusters = grouped(compiled, lambda op: _call_name(plain(op.cluster or ""), _CLUSTER))
    located = list(_Names(ops, clusters).located(events))
    seconds: Counter[Kernel] = Counter()
    for event in located:
        seconds.update({(event.name, event.op): event.seconds})
    fusions = _Fusions(ops, flow, {name for name, _ in seconds})
    names: dict[Kernel, str] = {}
    computed: dict[Kernel, list[OpCost]] = {}
    unclaimed = dict(ops)
    # Where Grappler makes several kernels of one op, the slowest gets its prediction.
    for (name, kind), _ in seconds.most_common():
        if kind == COMPILED:
            worker, found = name, clusters.get(name, [])
        else:
            worker, *others = fusions.members(name, kind)
            found = [op for member in (worker, *others) for op in unclaimed.pop(member, ())]
        names[name, kind] = worker
        computed.setdefault((worker, kind), []).extend(found)
    return Charges([e._replace(name=names[e.name, e.op]) for e in located], computed)


def _call_name(name: str, ending: str) -> str:
    """A call has no name but its scope."""
    return name + ending * (not name or name.endswith("/"))


class _Names:
    """Finds the op that a kernel is named after."""

    def __init__(self, ops: Mapping[str, object], clusters: Mapping[str, object]) -> None:
        self._ops, self._clusters = ops, clusters
        self._by_plain = {plain(name): name for name in ops}
        self._scopes = {scope for name in ops for scope in scopes_around(name)}
        self._found: dict[tuple[str, str], str | None] = {}

    def located(self, events: Sequence[KernelEvent]) -> Iterator[KernelEvent]:
        """Inside a function that was not inlined, a kernel's name lacks the call's scope."""
        calls: list[tuple[str, float]] = []
        runs: Counter[str] = Counter()
        for event in events:
            calls = [call for call in calls if call[1] > event.start_seconds]
            scopes = [scope for scope, _ in reversed(calls)]
            if event.op in _XLA_KERNELS or event.op in op_kinds.FUNCTIONAL:
                yield (found := self._function(event, scopes))
                if found.op != COMPILED:
                    scope = f"{found.name}/".removesuffix(f"{_CALL}/")
                    calls.append((scope, event.start_seconds + event.seconds))
                continue
            # Calls that overlap, like a bidirectional layer's, take such a kernel in turns.
            called = [name for scope in scopes if (name := self._op(scope, event.name))]
            name = min(called, key=runs.__getitem__, default=None) or self._op("", event.name)
            runs[name or ""] += 1
            yield event._replace(name=name or plain(event.name) or event.name)

    def _function(self, event: KernelEvent, scopes: Sequence[str]) -> KernelEvent:
        """A cluster, or a call, loop or branch whose own kernels follow."""
        own = plain(event.name)
        for scope in (*scopes, ""):
            if (name := _call_name(inside(scope, own), _CLUSTER)) in self._clusters:
                return event._replace(name=name, op=COMPILED)
        if event.op in _XLA_KERNELS:
            return event._replace(name=_call_name(own, _CLUSTER), op=COMPILED)
        if event.op in op_kinds.CALLS:
            return event._replace(name=_call_name(own, _CALL))
        return event._replace(name=inside(scopes[0] if scopes else "", own))

    def _op(self, scope: str, kernel: str) -> str | None:
        if (scope, kernel) not in self._found:
            # A frozen graph's own names may hold those of calls, which alone tell two apart.
            exact = [kernel] if kernel in self._ops and not scope else []
            found = (self._by_plain.get(inside(scope, plain(name))) for name in origins(kernel))
            around = (inside(scope, each) for each in wired_scopes(kernel))
            wiring = (each + _WIRING for each in around if each in self._scopes)
            self._found[scope, kernel] = next(filter(None, chain(exact, found, wiring)), None)
        return self._found[scope, kernel]


class _Fusions:
    """Goes by the graph and by the kernels that ran, whatever the cost model has foreseen."""

    def __init__(self, ops: Mapping[str, list[OpCost]], flow: nx.DiGraph, named: set[str]) -> None:
        self._ops, self._flow = ops, flow
        self._free = ops.keys() - named
        """The ops that no kernel is named after."""
        # A product that has absorbed one shows no sign of it, so here the cost model must tell.
        transposes = self._free_among(iter(sorted(ops)), "Transpose")
        self._absorbed = grouped(transposes, lambda name: ops[name][0].fused_into)

    def members(self, last: str, kernel: str) -> list[str]:
        """The ops that a kernel of that name and type computes. The first does the work."""
        if last not in self._ops or last not in self._flow:
            return [last]
        kind = kind_of(kernel)
        if kind == self._kind(last):
            members = [last]
        elif kind in _HEAVY:
            # A plain convolution too takes the name of a scale that is folded into its filter.
            # And reordering a sum may have moved an op that lay between to a side branch.
            found = self._back_to(last, kind, self._free) or self._back_to(last, kind, self._ops)
            members = found or [last]
        elif is_fused(kernel):
            members = self._back_to(last, kind, self._free) or self._feeding(last)
        else:
            return [last]
        worker = members[0]
        if "PadWith" in kernel:
            members += self._free_among(self._flow.predecessors(worker), "Pad")
        if kernel.endswith("BatchNormEx"):
            members += self._free_among(self._flow.successors(worker), "Relu")
        return members + self._absorbed.get(worker, [])

    def _back_to(self, last: str, kind: str, through: Container[str]) -> list[str]:
        """The nearest free op of that kind, the last, and the free ones between them."""
        region, rim = {last: None}, [last]
        for _ in range(_LONGEST_FUSION):
            sources = (source for name in rim for source in self._flow.predecessors(name))
            found = dict.fromkeys(s for s in sources if s in through and s not in region)
            region |= found
            rim = [name for name in found if self._kind(name) not in _HEAVY]
        for worker in self._free_among(iter(region), kind):
            behind = nx.descendants(self._flow.subgraph(region), worker)
            return [worker, *(name for name in behind if name in self._free or name == last)]
        return []

    def _feeding(self, last: str) -> list[str]:
        """For a kernel that is no op's kind, as Swish's: what only it reads, the dearest first."""
        members = [last]
        for name in members:
            members += [
                source
                for source in self._flow.predecessors(name)
                if source in self._free and source not in members
                if self._kind(source) not in _HEAVY and len(members) < 2 * _LONGEST_FUSION
                if self._ops[source][0].fused_into is None
                if all(reader in members for reader in self._flow.successors(source))
            ]
        return sorted(members, key=lambda name: -self._ops[name][0].flops)

    def _free_among(self, names: Iterator[str], kind: str) -> list[str]:
        return [name for name in names if name in self._free and self._kind(name) == kind]

    def _kind(self, name: str) -> str:
        return kind_of(self._ops[name][0].op)
