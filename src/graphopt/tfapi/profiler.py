"""Runs TensorFlow's profiler, and reads the kernels out of its record."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from graphopt.scratch import Folder
from graphopt.tfapi.lazy import LazyModule, Proto, tf

T = TypeVar("T")

_xplane_pb2 = LazyModule("tensorflow.tsl.profiler.protobuf.xplane_pb2")
# The level at which cheap kernels are recorded too.
_EVERY_KERNEL = 3
# A function runs as an asynchronous kernel, which has one event for each end.
_STARTED, _DONE = "ExecutorState::ProcessAsync::Start", "ExecutorState::ProcessAsync::Done"
# A call can return while the thread that ran it is still inside an event, which would be lost.
_SETTLING_SECONDS = 0.03
_COMPILES = "Compiler::RunBackend"
_NOT_KERNELS = ("_Arg", "_Retval", "NoOp", "_Recv", "_Send", "_HostRecv", "_HostSend", "_SOURCE")


class KernelEvent(NamedTuple):
    name: str
    op: str
    thread: str
    start_seconds: float
    seconds: float


class _Level:
    """A number without a truth value. TensorFlow 2.22 takes an int for a bool, and drops it."""

    def __init__(self, level: int) -> None:
        self._level = level

    def __index__(self) -> int:
        return self._level


def record(run: Callable[[], object]) -> list[KernelEvent]:
    """The kernels that ran on the host, in order. The first starts at 0."""

    def settled() -> None:
        run()
        time.sleep(_SETTLING_SECONDS)

    _, planes = _profiled(settled, host_tracer_level=_EVERY_KERNEL)
    events = [event for plane in planes for event in _kernels(plane)]
    origin = min((event.start_seconds for event in events), default=0)
    events.sort(key=lambda event: event.start_seconds)
    return [event._replace(start_seconds=event.start_seconds - origin) for event in events]


def count_compilations(run: Callable[[], T]) -> tuple[T, int]:
    """The result, and how many programs XLA compiled on the way."""
    result, planes = _profiled(run, host_tracer_level=1, device_tracer_level=0)
    events = ((plane, event) for plane in planes for line in plane.lines for event in line.events)
    return result, sum(p.event_metadata[e.metadata_id].name.endswith(_COMPILES) for p, e in events)


def _profiled(run: Callable[[], T], **levels: int) -> tuple[T, list[Proto]]:
    options = tf.profiler.experimental.ProfilerOptions(**{k: _Level(n) for k, n in levels.items()})
    with Folder() as folder:
        with tf.profiler.experimental.Profile(str(folder), options):
            result = run()
        traces = [file.read_bytes() for file in folder.rglob("*.xplane.pb")]
    return result, [p for trace in traces for p in _xplane_pb2.XSpace.FromString(trace).planes]


def _kernels(plane: Proto) -> Iterator[KernelEvent]:
    labels = {key: metadata.name for key, metadata in plane.event_metadata.items()}
    origin = min((line.timestamp_ns for line in plane.lines), default=0)
    plain, started = list[KernelEvent](), list[tuple[object, KernelEvent]]()
    ends: dict[object, float] = {}
    for line in plane.lines:
        for event in line.events:
            label = labels[event.metadata_id]
            name, _, op = label.rpartition(":")
            start = (line.timestamp_ns - origin) * 1e-9 + event.offset_ps * 1e-12
            found = KernelEvent(name, op, line.name, start, event.duration_ps * 1e-12)
            if label == _STARTED:  # Its "_p" equals the "_c" of its other end.
                stats = _stats(plane, event)
                name, op = str(stats.get("name", "")), str(stats.get("kernel_type", ""))
                started.append((stats.get("_p"), found._replace(name=name, op=op)))
            elif label == _DONE:
                ends[_stats(plane, event).get("_c")] = start
            elif ":" not in name and op.isidentifier():
                plain.append(found)
    # TensorFlow 2.15 also gives an asynchronous kernel an event of the usual form.
    twins = {(event.name, event.op) for _, event in started}
    events = [event for event in plain if (event.name, event.op) not in twins]
    for key, event in started:
        until_done = ends.get(key, 0) - event.start_seconds if key else 0
        events.append(event._replace(seconds=max(event.seconds, until_done)))
    return (event for event in events if event.name and event.op not in _NOT_KERNELS)


def _stats(plane: Proto, event: Proto) -> dict[str, str | int]:
    known = plane.stat_metadata
    return {
        known[stat.metadata_id].name: known[stat.ref_value].name
        if stat.ref_value
        else stat.str_value or stat.uint64_value or stat.int64_value
        for stat in event.stats
    }
