"""Measures where a model's time goes, and pairs each kernel with its prediction."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from graphopt.analysis.calls import without_calls
from graphopt.cost import Device, Estimate, estimate_program
from graphopt.cost.scopes import scope_of
from graphopt.display import Displayed
from graphopt.grouping import grouped
from graphopt.measure.hosts import Host
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject
from graphopt.measure.timing.arena import Arena
from graphopt.tfapi import profiler
from graphopt.tfapi.profiler import KernelEvent

COMPILED = "(XLA cluster)"
_MIN_TIMED_CALLS = 3
_TIMED_SECONDS = 0.5
# TensorFlow puts this in front of the names of the nodes of a loop or a branch that it lowers.
_LOWERED = re.compile(r"/(?:body|cond|then|else|branch\d+)/_\d+/")


@dataclass(frozen=True)
class KernelTime:
    """For one call of the model. As a group of kernels, `name` is their type or their scope."""

    name: str
    op: str
    runs: int
    measured_seconds: float
    predicted_seconds: float | None
    """None for a kernel that TensorFlow's optimiser made, which no op of the file stands for."""
    flops: int = 0
    bytes: int = 0


@dataclass
class Profile(Displayed):
    latency_seconds: float
    """The median of calls without the profiler, which slows a call down."""
    runtime: str
    calls: int
    kernels: list[KernelTime] = field(repr=False)
    """The slowest first."""
    estimate: Estimate
    events: list[KernelEvent] = field(repr=False)
    """Of all the profiled calls."""

    def by_type(self) -> list[KernelTime]:
        return _grouped(self.kernels, lambda kernel: kernel.op)

    def by_scope(self, depth: int | None = None) -> list[KernelTime]:
        return _grouped(self.kernels, lambda kernel: scope_of(kernel.name, depth))


def profile_subject(subject: Subject, request: Request, device: Device, calls: int) -> Profile:
    request.progress("Loading the model")
    with Arena(host := Host()) as arena:  # The profiler sees only this process.
        entrant, _ = arena.lead(subject, request)
        host.has_deadlines = False  # The call has proved to end, and timing needs warm caches.
        entrant.enter()
        signature, (feeds,) = entrant.signature, arena.workload.feeds
        request.progress("Timing")
        arena.race([entrant], _TIMED_SECONDS, _MIN_TIMED_CALLS)
        request.progress("Profiling")
        events = profiler.record(lambda: entrant.time(signature, [feeds] * calls, None))
    estimate = estimate_program(
        subject.model.program, signature, feeds, device, train=request.train
    )
    kernels = _paired(events, estimate, calls)
    return Profile(
        entrant.latency_seconds, entrant.loader.runtime, calls, kernels, estimate, events
    )


def _plain(name: str) -> str:
    """A kernel's name as the cost model spells it."""
    outer, *inner = _LOWERED.split(name)
    plain = without_calls(outer)
    for part in map(without_calls, inner):
        plain = part if part.startswith(f"{plain}/") else f"{plain}/{part}"
    return plain


def _paired(events: list[KernelEvent], estimate: Estimate, calls: int) -> list[KernelTime]:
    """A fused kernel takes the name of its last op, and a cluster that of its call."""
    hosts = {_plain(op.name): op.fused_into or op.name for op in estimate.ops}
    predicted: dict[str, Counter[str]] = {}
    for op in estimate.ops:
        key = (op.fused_into or op.name) if op.cluster is None else _plain(op.cluster) + COMPILED
        totals = {"seconds": op.predicted_seconds, "flops": op.flops, "bytes": op.bytes}
        predicted.setdefault(key, Counter()).update(totals)
    measured: dict[tuple[str, str], list[float]] = {}
    for event in events:
        name = _plain(event.name)
        is_cluster = event.op in ("_XlaRun", "XlaLaunch") or name + COMPILED in predicted
        kind = COMPILED if is_cluster and ("Call" in event.op or "Xla" in event.op) else event.op
        measured.setdefault((name, kind), []).append(event.seconds)
    kernels = []
    for (name, kind), times in measured.items():
        known = predicted.pop(name + COMPILED if kind == COMPILED else hosts.get(name, ""), None)
        kernels.append(
            KernelTime(
                name + "xla" * (not name or name.endswith("/")),
                kind,
                max(round(len(times) / calls), 1),
                sum(times) / calls,
                None if known is None else known["seconds"],
                *(known[key] if known else 0 for key in ("flops", "bytes")),
            )
        )
    return sorted(kernels, key=lambda kernel: -kernel.measured_seconds)


def _grouped(kernels: Iterable[KernelTime], key: Callable[[KernelTime], str]) -> list[KernelTime]:
    groups = []
    for name, group in grouped(kernels, key).items():
        known = [k.predicted_seconds for k in group if k.predicted_seconds is not None]
        groups.append(
            KernelTime(
                name,
                group[0].op,
                sum(kernel.runs for kernel in group),
                sum(kernel.measured_seconds for kernel in group),
                sum(known) if known else None,
                sum(kernel.flops for kernel in group),
                sum(kernel.bytes for kernel in group),
            )
        )
    return sorted(groups, key=lambda group: -group.measured_seconds)
