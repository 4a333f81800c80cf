"""Measures where a model's time goes, and pairs each kernel with its prediction."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from graphopt.analysis import op_kinds
from graphopt.analysis.calls import without_calls
from graphopt.cost import Device, Estimate, OpCost, estimate_program
from graphopt.cost.results import Suggestion
from graphopt.cost.scopes import scope_of
from graphopt.display import Displayed
from graphopt.errors import RunError
from graphopt.grouping import grouped
from graphopt.measure.hosts import Host
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject
from graphopt.measure.timing.arena import Arena, Entrant
from graphopt.measure.timing.charging import Kernel, charge, dataflow
from graphopt.targets import Target
from graphopt.targets.runner import WARM_UP_CALLS, Arrays, Recording
from graphopt.tfapi import profiler
from graphopt.tfapi.profiler import KernelEvent

_MIN_TIMED_CALLS = 3
_TIMED_SECONDS = 0.5
# Some runtimes count whole microseconds, so that a kernel can start just as a loop ends.
_HALF_A_TICK = 0.5e-6


@dataclass(frozen=True)
class KernelTime:
    """For one call of the model. As a group of kernels, `name` is their type or their scope."""

    name: str
    """Of the op that does its work, as an estimate spells it."""
    op: str
    runs: int
    measured_seconds: float
    predicted_seconds: float | None
    """For all that it computes. None in a converted file, or if no stored op stands for it."""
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
    estimate: Estimate | None
    """None for a converted file."""
    events: list[KernelEvent] = field(repr=False)
    """Of all the profiled calls."""
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What the runtime's profiler cannot tell."""
    target: str | None = None
    """For a converted file, the one that runs it."""

    @property
    def advice(self) -> list[Suggestion]:
        return self.estimate.advice if self.estimate else []

    def by_type(self) -> list[KernelTime]:
        return _grouped(self.kernels, lambda kernel: kernel.op)

    def by_scope(self, depth: int | None = None) -> list[KernelTime]:
        return _grouped(self.kernels, lambda kernel: scope_of(kernel.name, depth))


def profile_subject(
    subject: Subject, request: Request, device: Device, calls: int
) -> tuple[Profile, Arrays]:
    """Also gives the inputs that it ran on."""
    request.progress("Loading the model")
    # TensorFlow's profiler sees only this process. Another runtime gets a worker.
    with Arena(Host() if subject.target is None else None) as arena:
        entrant, _ = arena.lead(subject, request)
        if subject.target is None:
            # The call has proved to end, and timing needs warm caches.
            entrant.host.has_deadlines = False
            entrant.enter()
        signature, (feeds,) = entrant.signature, arena.workload.feeds
        request.progress("Timing")
        arena.race([entrant], _TIMED_SECONDS, _MIN_TIMED_CALLS)
        request.progress("Profiling")
        if subject.target is None:
            events = profiler.record(lambda: entrant.time(signature, [feeds] * calls, None))
        else:
            recording = _recorded(subject.target, entrant, feeds, calls)
    estimate, computed = None, dict[Kernel, list[OpCost]]()
    if subject.target is None:
        program = subject.model.program
        estimate = estimate_program(
            program, signature, feeds, device, train=request.train, in_session=subject.in_session
        )
        events, computed = charge(events, estimate, dataflow(program, signature, feeds))
        recording = Recording(events, op_kinds.FUNCTIONAL)
    profile = Profile(
        entrant.latency_seconds,
        entrant.loader.runtime,
        calls,
        kernel_times(recording, computed, calls),
        estimate,
        recording.events,
        arena.workload.shapes[0],
        list(recording.notes),
        subject.target.name if subject.target else None,
    )
    return profile, feeds


def _recorded(target: Target, entrant: Entrant, feeds: Arrays, calls: int) -> Recording:
    entrant.close()
    try:
        recording = entrant.beside(
            WARM_UP_CALLS + calls, target.record, entrant.signature, feeds, calls
        )
    except RunError as error:
        name = entrant.loader.path.name
        raise RunError(f"Cannot profile {name}. {error}. Time it with `bench`.") from error
    origin = min((event.start_seconds for event in recording.events), default=0)
    events = [
        e._replace(name=without_calls(e.name) or e.op, start_seconds=e.start_seconds - origin)
        for e in recording.events
    ]
    return recording._replace(events=events)


def kernel_times(
    recording: Recording, computed: Mapping[Kernel, Sequence[OpCost]], calls: int
) -> list[KernelTime]:
    timed = zip(recording.events, _own_seconds(recording), strict=True)
    kernels = []
    for kernel, runs in grouped(timed, lambda run: (run[0].name, run[0].op)).items():
        ops = computed.get(kernel, ())
        kernels.append(
            KernelTime(
                *kernel,
                max(round(len(runs) / calls), 1),
                sum(seconds for _, seconds in runs) / calls,
                sum(op.predicted_seconds for op in ops) if ops else None,
                sum(op.flops for op in ops),
                sum(op.bytes for op in ops),
            )
        )
    return sorted(kernels, key=lambda kernel: -kernel.measured_seconds)


def _own_seconds(recording: Recording) -> list[float]:
    """A loop or a call keeps only the time that the kernels inside it leave."""
    events = recording.events
    starts, own = [event.start_seconds for event in events], [event.seconds for event in events]
    from_here_on = [0.0] * (len(events) + 1)
    for index in reversed(range(len(events))):
        if events[index].op in recording.nesting:
            end = bisect_left(starts, starts[index] + own[index] - _HALF_A_TICK, index + 1)
            own[index] = max(own[index] - from_here_on[index + 1] + from_here_on[end], 0)
        from_here_on[index] = from_here_on[index + 1] + own[index]
    return own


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
