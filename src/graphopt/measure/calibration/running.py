"""Takes the raw measurements of a calibration, all kinds in turns over its whole length."""

import itertools
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from graphopt.cost.calls import Call
from graphopt.cost.company import FRESH_PAGES_BYTES
from graphopt.errors import WorkerDiedError
from graphopt.limits import MIB
from graphopt.measure.calibration import kernels, whole_calls
from graphopt.measure.calibration.kernels import Basics, KernelSample
from graphopt.measure.calibration.networks import CHECKED, FITTED, Network
from graphopt.progress import Progress
from graphopt.scratch import Folder
from graphopt.workers.worker import Worker

_RUNTIMES = ("tf2", "session")
_BATCH = 32
_ROUND_EVERY_SECONDS = 3.0
_PASSES = 3
# With less time, building the networks would leave too little for the kernels.
_SECONDS_FOR_NETWORKS = 60
# Left alone, glibc returns memory to the system at moments that depend on its history, and the
# page faults that follow would be charged to whichever kernel came next.
_STEADY_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(FRESH_PAGES_BYTES),
    "MALLOC_TRIM_THRESHOLD_": str(2047 * MIB),
    "MALLOC_TOP_PAD_": str(64 * MIB),
}

TimedCalls = list[tuple[Call, list[float]]]


@dataclass
class Measurements:
    """Each list of times has one for each round."""

    basics: list[Basics]
    samples: list[KernelSample]
    bare_calls: dict[str, list[float]]
    fitted: TimedCalls = field(default_factory=list)
    checked: TimedCalls = field(default_factory=list)
    other_load: float = 0.0
    """The share of the machine's CPU time that other programs used."""


def measure_machine(seconds: float, progress: Progress) -> Measurements:
    """Stops after about `seconds`, having sampled every kind of kernel as evenly as it could."""
    deadline = time.monotonic() + seconds
    groups = (FITTED, CHECKED) if seconds >= _SECONDS_FOR_NETWORKS else ()
    networks = {str(index): each for index, each in enumerate(itertools.chain(*groups))}
    rounds: defaultdict[str, list[float]] = defaultdict(list)
    found = Measurements([], [], rounds)
    with Folder() as folder, Worker() as caller, ExitStack() as probers:
        prober = probers.enter_context(Worker(_STEADY_ALLOCATOR))
        calls = _load(caller, networks, folder, progress)
        before = _cpu_seconds()
        total, next_round = len(kernels.probes(0)), 0.0
        for number, start in itertools.product(range(_PASSES), range(0, total, _BATCH)):
            progress(f"Timing kernels ({start} of {total}, pass {number + 1})")
            if start % (8 * _BATCH) == 0:
                found.basics.append(prober.call(kernels.measure_basics))
            try:
                found.samples += prober.call(kernels.measure_kernels, number, start, start + _BATCH)
            except WorkerDiedError:
                # Some kernel crashes on this CPU. The next pass has the others in other company.
                prober = probers.enter_context(Worker(_STEADY_ALLOCATOR))
            if time.monotonic() > next_round:
                for key, each in caller.call(whole_calls.time_round).items():
                    rounds[key].append(each)
                next_round = time.monotonic() + _ROUND_EVERY_SECONDS
            if time.monotonic() > deadline and found.samples:
                break
        others, whole = (now - then for now, then in zip(_cpu_seconds(), before, strict=True))
    found.other_load = min(max(others / whole, 0), 1) if whole else 0
    timed = [(call, rounds.pop(key)) for key, call in calls.items()]
    found.fitted, found.checked = timed[: len(FITTED)], timed[len(FITTED) :]
    return found


def _cpu_seconds() -> tuple[float, float]:
    """So far: what other programs have used, and what the machine has had."""
    machine, own = psutil.cpu_times(), psutil.Process()
    idle = machine.idle + getattr(machine, "iowait", 0)
    used = sum(sum(process.cpu_times()[:4]) for process in (own, *own.children()))
    return sum(machine) - idle - used, sum(machine)


def _load(
    caller: Worker, networks: dict[str, Network], folder: Path, progress: Progress
) -> dict[str, Call]:
    progress("Building test networks")
    for name, network in whole_calls.BARE_CALLS.items():
        caller.call(whole_calls.save, network, folder / name)
        for runtime in _RUNTIMES:
            caller.call(whole_calls.load, f"{runtime}/{name}", network, folder / name, runtime)
    calls = {}
    for key, network in networks.items():
        caller.call(whole_calls.save, network, folder / key)
        caller.send(whole_calls.load, key, network, folder / key)
        calls[key] = whole_calls.priced_call(network, folder / key)
    caller.wait()
    return calls
