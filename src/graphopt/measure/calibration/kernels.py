"""Times kernels on their own, in a worker."""

import contextlib
import mmap
import random
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

from graphopt.cost import host
from graphopt.cost.company import FRESH_PAGES_BYTES
from graphopt.cost.formulas import Work
from graphopt.cost.profiles import reference_device
from graphopt.cost.roofline import warm_seconds
from graphopt.limits import MIB
from graphopt.measure.calibration.probes import OpProbe, catalogue
from graphopt.measure.calibration.sessions import prepared, work_of_probe
from graphopt.measure.calibration.timing import in_turns, turn
from graphopt.tfapi import onednn
from graphopt.tfapi.lazy import tf

_WORKING_SETS = (MIB // 2, 2 * MIB, 8 * MIB, 16 * MIB, 48 * MIB, 192 * MIB)
# A Session call should last this long, so that its own cost and sleeping threads do not count.
_RUN_SECONDS = 0.001
# XLA's first kernel in a call runs on one thread for longer, which no later one does.
_COMPILED_RUN_SECONDS = 0.004
_MAX_COPIES = 32
_MAX_LANES = 16
_LOOP_TRIPS = 100
# What the cost model counts in one iteration: the body, the condition and the loop variables.
_LOOP_OPS = 27
_TINY = OpProbe("dispatch", ((4,), (4,)), lambda x, y: x + y, chained=True)
_work = cache(work_of_probe)
_catalogue = cache(catalogue)


class KernelSample(NamedTuple):
    work: Work
    dtype: str
    seconds: float
    share: float = 1.0
    """The time of one on each core at once, over that of running them in turn."""
    wakes: float = 0.0


class Basics(NamedTuple):
    dispatch_seconds: float
    xla_launch_seconds: float
    fault_seconds_per_byte: float
    refault_seconds_per_byte: float
    bandwidths: list[tuple[float, float]]


def measure_basics() -> Basics:
    plans = [
        (OpProbe("loop", ((16,), (16,)), _small_loop), 1),
        (replace(_TINY, compiled=True), _MAX_COPIES // 2),
    ]
    plans += [
        (OpProbe("read", ((size // 4,),), tf.reduce_sum), _copies(size / 5e10))
        for size in _WORKING_SETS
    ]
    loop, launch, *reads = (each[0] if each else 1.0 for each in _each(plans, 1))
    return Basics(
        loop / (_LOOP_TRIPS * _LOOP_OPS),
        launch,
        fault_seconds_per_byte=_fault_seconds_per_byte(FRESH_PAGES_BYTES),
        # Like a heap's growth, this is too little for the system to use a huge page.
        refault_seconds_per_byte=_fault_seconds_per_byte(MIB),
        bandwidths=[(size, size / read) for size, read in zip(_WORKING_SETS, reads, strict=True)],
    )


def measure_kernels(order: int, start: int, stop: int) -> list[KernelSample]:
    chosen, reference = probes(order)[start:stop], reference_device(onednn.is_enabled())
    works = list(map(_work, chosen))
    plans = [
        (probe, _copies(warm_seconds(work, probe.dtype, reference), probe))
        for probe, work in zip(chosen, works, strict=True)
    ]
    timed = _each(plans, min(host.cores(), _MAX_LANES))
    return [
        KernelSample(work, probe.dtype, *figures)
        for probe, work, figures in zip(chosen, works, timed, strict=True)
        if figures is not None
    ]


def _each(plans: list[tuple[OpProbe, int]], lanes: int) -> list[tuple[float, float, float] | None]:
    """A sample's figures for one copy of each probe. None where there is no such kernel."""
    with contextlib.ExitStack() as stack:
        runs = {}
        for index, (probe, copies) in enumerate(plans):
            with contextlib.suppress(tf.errors.OpError):
                runs[index] = stack.enter_context(prepared(probe, copies, lanes))
        nothing, _ = stack.enter_context(prepared(_TINY, 1))
        idle, *times = in_turns([nothing, *chain(*runs.values())])
    found = {}
    for index, alone, together in zip(runs, times[::2], times[1::2], strict=True):
        one, many = (max(t.seconds - idle.seconds, t.seconds / 10) for t in (alone, together))
        copies, sleeps = plans[index][1], max(alone.sleeps - idle.sleeps, 0)
        found[index] = one / copies, min(max(many / one, 1), lanes) / lanes, sleeps / copies
    return [found.get(index) for index in range(len(plans))]


def _fault_seconds_per_byte(size: int) -> float:
    """One byte of each page is written, since a kernel's own traffic is priced with the kernel."""

    def touch() -> None:
        with mmap.mmap(-1, size, access=mmap.ACCESS_COPY) as memory:
            memory[:: mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)

    return turn(touch, 20 * _RUN_SECONDS) / size


def _small_loop(state: Any, other: Any) -> Any:
    """Varied tiny ops with branches between them, which costs more than repeating one."""

    def step(index: Any, x: Any) -> tuple[Any, Any]:
        for _ in range(3):
            left, right = tf.split(tf.tanh(x) * other + tf.sigmoid(x), 2)
            x = tf.concat([right - left, left], 0)
        return index + 1, x

    return tf.while_loop(lambda index, _: index < _LOOP_TRIPS, step, [0, state])[1]


def _copies(seconds: float, probe: OpProbe | None = None) -> int:
    least = 3 if probe and probe.chained else 1
    run, most = _RUN_SECONDS, _MAX_COPIES
    if probe and probe.compiled:
        run, most = _COMPILED_RUN_SECONDS, _MAX_COPIES // 2
    return min(max(round(run / seconds), least), most)


@cache
def probes(order: int) -> list[OpProbe]:
    """Each group spread over the whole run, so that a busy spell does not mark one kind."""
    chance = random.Random(order)
    placed = [
        (-1 if probe.group == "peak" else (index + chance.random()) / len(group), probe)
        for group in _catalogue()
        for index, probe in enumerate(chance.sample(group, len(group)))
    ]
    return [probe for _, probe in sorted(placed, key=lambda pair: pair[0])]
