"""Times calls of microseconds on a machine whose speed varies."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import psutil

from graphopt.measure.timing.paired import interleave

Run = Callable[[], object]
_ROUNDS = 2
_SECONDS_PER_ROUND = 0.003


class Timed(NamedTuple):
    seconds: float
    sleeps: float
    """How often a thread of this process went to sleep during one call."""


def in_turns(runs: Sequence[Run]) -> list[Timed]:
    """They take turns, so that a busy moment spoils one round and not one run."""
    sleeps: list[list[float]] = [[] for _ in runs]

    def timer(index: int, _count: int) -> float:
        before, times = _sleeps(), _calls(runs[index], _SECONDS_PER_ROUND)
        sleeps[index].append((_sleeps() - before) / len(times))
        return _usual(times)

    rounds = interleave([partial(timer, index) for index in range(len(runs))], 0, _ROUNDS, None)
    return [
        Timed(typical(times), min(counts)) for times, counts in zip(rounds, sleeps, strict=True)
    ]


def turn(run: Run, seconds: float) -> float:
    return _usual(_calls(run, seconds))


def typical(values: Iterable[float]) -> float:
    """A shared machine moves between speeds, of which a median would pick one. Stalls are cut."""
    ordered = sorted(values)
    least = len(ordered) // 8
    kept = ordered[least : len(ordered) - least]
    return statistics.geometric_mean(min(value, 2 * kept[0]) for value in kept)


def _sleeps() -> int:
    if sys.platform == "win32":
        return psutil.Process().num_ctx_switches().voluntary
    import resource  # On Linux, psutil counts only the main thread's.

    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw


def _calls(run: Run, seconds: float) -> list[float]:
    times: list[float] = []
    while sum(times) < seconds or (len(times) < 3 and sum(times) < 4 * seconds):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def _usual(times: list[float]) -> float:
    """The first call finds cold caches and sleeping threads."""
    return statistics.median(times[1:] or times)
