"""Takes the raw measurements of a calibration."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from graphopt.cost.formulas import Work
from graphopt.cost.profiles import reference_device
from graphopt.cost.roofline import FRESH_PAGES_BYTES, warm_seconds
from graphopt.formats.exporting import export
from graphopt.ir import Signature
from graphopt.limits import MIB
from graphopt.measure.calibration.probes import OpProbe, catalogue
from graphopt.measure.calibration.timing import in_turns, prepared, work_of_probe
from graphopt.progress import Progress
from graphopt.scratch import Folder
from graphopt.targets.tensorflow.loaders import tensorflow_loader
from graphopt.tfapi.lazy import tf
from graphopt.workers.worker import Worker

_WORKING_SETS = (MIB // 2, 2 * MIB, 8 * MIB, 16 * MIB, 48 * MIB, 192 * MIB)
# A Session call should last this long, so that its own cost and sleeping threads do not count.
_RUN_SECONDS = 0.002
_MAX_COPIES = 24
_VARIABLES = 60
_BATCH = 32
_LOOP_TRIPS = 100
# What the cost model counts in one iteration: the body, the condition and the loop variables.
_LOOP_OPS = 27
_TINY = OpProbe("dispatch", ((4,), (4,)), lambda x, y: x + y, chained=True)
# Left alone, glibc returns memory to the system at moments that depend on its history, and the
# page faults that follow would be charged to whichever kernel came next.
_STEADY_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(FRESH_PAGES_BYTES),
    "MALLOC_TRIM_THRESHOLD_": str(2047 * MIB),
    "MALLOC_TOP_PAD_": str(64 * MIB),
}


class KernelSample(NamedTuple):
    work: Work
    dtype: str
    seconds: float


@dataclass
class Measurements:
    dispatch_seconds: float
    xla_launch_seconds: float
    call_seconds: float
    variable_seconds: float
    fault_seconds_per_byte: float
    bandwidths: list[tuple[float, float]]
    samples: list[KernelSample] = field(default_factory=list)


def measure_machine(seconds: float, progress: Progress) -> Measurements:
    """Stops after about `seconds`, having sampled every kind of kernel as evenly as it could."""
    deadline = time.monotonic() + seconds
    with Worker(_STEADY_ALLOCATOR) as worker:
        progress("Timing calls, dispatch and memory")
        found = worker.call(measure_basics)
        total = len(_probes())
        for start in range(0, total, _BATCH):
            progress(f"Timing kernels ({start} of {total})")
            found.samples += worker.call(measure_kernels, start, start + _BATCH)
            if time.monotonic() > deadline:
                break
    return found


def measure_basics() -> Measurements:
    small, large = FRESH_PAGES_BYTES // 2, 3 * FRESH_PAGES_BYTES
    plans = [
        (OpProbe("loop", ((16,), (16,)), _small_loop), 1),
        (replace(_TINY, compiled=True), 20),
        (OpProbe("copy", ((small // 4,),), lambda x: tf.raw_ops.DeepCopy(x=x)), 1),
        (OpProbe("fresh", ((large // 4,),), _copy_on_read), 1),
    ]
    plans += [
        (OpProbe("read", ((size // 4,),), tf.reduce_sum), _copies(size / 5e10))
        for size in _WORKING_SETS
    ]
    loop, launch, reused, fresh, *reads = (seconds or 1.0 for seconds in _each(plans))
    return Measurements(
        loop / (_LOOP_TRIPS * _LOOP_OPS),
        launch,
        *_call_overheads(),
        fault_seconds_per_byte=max(fresh / large - reused / small, 0),
        bandwidths=[(size, size / read) for size, read in zip(_WORKING_SETS, reads, strict=True)],
    )


def measure_kernels(start: int, stop: int) -> list[KernelSample]:
    probes = _probes()[start:stop]
    works = [work_of_probe(probe) for probe in probes]
    plans = [
        (probe, _copies(warm_seconds(work, probe.dtype, reference_device()), probe))
        for probe, work in zip(probes, works, strict=True)
    ]
    return [
        KernelSample(work, probe.dtype, seconds)
        for probe, work, seconds in zip(probes, works, _each(plans), strict=True)
        if seconds is not None
    ]


def _each(plans: list[tuple[OpProbe, int]]) -> list[float | None]:
    """The seconds of one copy of each probe. None where this build has no such kernel."""
    with contextlib.ExitStack() as stack:
        runs = {}
        for index, (probe, copies) in enumerate(plans):
            with contextlib.suppress(tf.errors.OpError):
                runs[index] = stack.enter_context(prepared(probe, copies))
        idle, *times = in_turns([stack.enter_context(prepared(_TINY, 1)), *runs.values()])
    net = {index: max(total - idle, total / 10) for index, total in zip(runs, times, strict=True)}
    return [net[i] / copies if i in net else None for i, (_, copies) in enumerate(plans)]


def _small_loop(state: Any, other: Any) -> Any:
    """Varied tiny ops with branches between them, which costs more than repeating one."""

    def step(index: Any, x: Any) -> tuple[Any, Any]:
        for _ in range(3):
            left, right = tf.split(tf.tanh(x) * other + tf.sigmoid(x), 2)
            x = tf.concat([right - left, left], 0)
        return index + 1, x

    return tf.while_loop(lambda index, _: index < _LOOP_TRIPS, step, [0, state])[1]


def _copy_on_read(value: Any) -> Any:
    """One thread copies a whole variable, since a gather has touched it."""
    handle = value.op.inputs[0]
    gather = tf.raw_ops.ResourceGather(resource=handle, indices=[0], dtype=value.dtype)
    with tf.control_dependencies([gather]):
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=value.dtype)


def _copies(seconds: float, probe: OpProbe | None = None) -> int:
    least = 4 if probe and probe.chained else 1
    most = 4 if probe and probe.compiled else _MAX_COPIES
    return min(max(round(_RUN_SECONDS / seconds), least), most)


@cache
def _probes() -> list[OpProbe]:
    """Each group spread over the whole run, so that a busy spell does not mark one kind."""
    chance = random.Random(0)
    placed = [
        (-1 if probe.group == "peak" else (index + chance.random()) / len(group), probe)
        for group in catalogue()
        for index, probe in enumerate(chance.sample(group, len(group)))
    ]
    return [probe for _, probe in sorted(placed, key=lambda pair: pair[0])]


def _call_overheads() -> tuple[float, float]:
    """What a call of a loaded SavedModel costs, and what each variable adds to that."""
    with _saved_model(1) as light, _saved_model(1 + _VARIABLES) as heavy:
        few, many = in_turns([light, heavy], seconds=0.05)
    return few, max(many - few, 0) / _VARIABLES


@contextlib.contextmanager
def _saved_model(variables: int) -> Iterator[Callable[[], object]]:
    weights = [tf.Variable([1.0, 2.0]) for _ in range(variables)]
    serve = tf.function(lambda x: {"y": tf.concat([x, *weights], 0)}, autograph=False)
    signature, feeds = Signature("serving_default", {}, {}), {"x": np.ones(2, np.float32)}
    with Folder() as folder:
        export(serve, folder, (tf.TensorSpec([2], name="x"),))
        with tensorflow_loader(folder, "tf2", ("serve",)).opened() as runner:
            runner.run(signature, feeds)
            yield partial(runner.run, signature, feeds)
