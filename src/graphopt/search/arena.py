"""Loads candidates side by side in a worker process, checks their outputs, and times them."""

import itertools
import os
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from graphopt.ir import Signature
from graphopt.measure import stopwatch
from graphopt.measure.timing.paired import SpeedUp, interleave
from graphopt.measure.worker import Worker
from graphopt.runtimes import Arrays, Target

_MIN_ROUNDS = 5
# Between slow models, two calls each settle a difference this large.
_OBVIOUS = 1.7
_SLOW_SECONDS = 0.25
# More calls of a model this slow would eat the budget, and could not overturn such a ratio.
_CRAWLING_SECONDS = 2.0
_BEYOND_DOUBT = 5
# TensorFlow never frees all of an unloaded model, so the worker is replaced past this share.
_MEMORY_SHARE = 0.25
_keys = itertools.count()


@dataclass(frozen=True)
class Workload:
    """The calls that the result should be fast on."""

    feeds: list[Arrays]
    """A few of the shapes, which stand for them all."""
    shape_count: int = 1
    calls: int | None = None
    """None when the model runs for so long that its first calls do not matter."""


@dataclass(eq=False)
class Entrant:
    target: Target
    signature: Signature
    key: str = field(default_factory=lambda: str(next(_keys)))
    load_seconds: float = 0.0
    warm_up_seconds: list[float] = field(default_factory=list)
    """For each shape, what its first calls cost beyond steady ones: mostly compilation."""
    latency_seconds: float = 0.0

    def start_seconds(self, shapes: int) -> float:
        """From a cold start to two calls of each of that many shapes."""
        first_calls = sum(self.warm_up_seconds[:1]) + 2 * self.latency_seconds
        return self.load_seconds + shapes * first_calls

    def overhead_per_call(self, workload: Workload) -> float:
        if workload.calls is None:
            return 0.0
        first, *others = self.warm_up_seconds
        later = statistics.fmean(others) * (workload.shape_count - 1) if others else 0.0
        return (first + later) / workload.calls


class Arena:
    """Every method may raise RunError. After a crash, models load again when next needed."""

    def __init__(self) -> None:
        self.workload = Workload([])
        self.deadline: float | None = None
        self._worker = Worker()
        self._loaded: set[Entrant] = set()

    def close(self) -> None:
        self._worker.close()

    @property
    def worker(self) -> Worker:
        if not self._worker.is_alive:
            self._worker.close()
            self._worker = Worker()
            self._loaded.clear()
        return self._worker

    def load(self, entrant: Entrant) -> None:
        seconds = self.call(stopwatch.load, entrant.key, entrant.target, entrant.signature)
        entrant.load_seconds = seconds
        self._loaded.add(entrant)

    def run(self, entrant: Entrant, feeds: Mapping[str, np.ndarray]) -> tuple[float, Arrays]:
        result: tuple[float, Arrays] = self.call(stopwatch.first_call, entrant.key, feeds)
        return result

    def enter(self, entrant: Entrant) -> list[Arrays]:
        """Load and warm up. Returns the first call's outputs for each shape."""
        self.load(entrant)
        outputs, warm_up, steady = [], [], []
        for feeds in self.workload.feeds:
            first, result = self.run(entrant, feeds)
            outputs.append(result)
            # An XLA cluster compiles on its second call.
            second = self.call(stopwatch.time_calls, entrant.key, 1)
            steady.append(self.call(stopwatch.time_calls, entrant.key, 1))
            warm_up.append(max(first + second - 2 * steady[-1], 0.0))
        if not entrant.warm_up_seconds:
            entrant.warm_up_seconds, entrant.latency_seconds = warm_up, statistics.fmean(steady)
        return outputs

    def leave(self, entrant: Entrant) -> None:
        if entrant not in self._loaded or not self._worker.is_alive:
            return
        self._loaded.remove(entrant)
        self._worker.call(stopwatch.unload, entrant.key)
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if self._worker.call(stopwatch.peak_memory_bytes) > _MEMORY_SHARE * memory:
            self._worker.close()

    def duel(self, holder: Entrant, challenger: Entrant, seconds: float) -> SpeedUp:
        """The challenger's speed-up. It stops early once the outcome is clear."""
        pair = (holder, challenger)
        old_cost, new_cost = (self._cost(each, each.latency_seconds) for each in pair)
        ratio = old_cost / new_cost
        is_crawling = max(each.latency_seconds for each in pair) > _CRAWLING_SECONDS
        if is_crawling and max(ratio, 1 / ratio) > _BEYOND_DOUBT:
            return SpeedUp(ratio, ratio, ratio)
        self.ready(pair)
        if holder.latency_seconds + challenger.latency_seconds > _SLOW_SECONDS:
            glance = SpeedUp.of(*self.race(pair, 0, rounds=2))
            if glance.low > _OBVIOUS or glance.high < 1 / _OBVIOUS:
                return glance
        old, new = self.race(pair, seconds / 4)
        speed_up = SpeedUp.of(old, new)
        if speed_up.low < 1.02 and speed_up.high > 1:
            more_old, more_new = self.race(pair, seconds * 3 / 4)
            speed_up = SpeedUp.of(old + more_old, new + more_new)
        return speed_up

    def race(
        self, entrants: Sequence[Entrant], seconds: float, rounds: int = _MIN_ROUNDS
    ) -> list[list[float]]:
        """Each entrant's cost per call in each round, its share of the warm-up included."""
        self.ready(entrants)
        timed = interleave([partial(self._time, e) for e in entrants], seconds, rounds)
        for entrant, times in zip(entrants, timed, strict=True):
            entrant.latency_seconds = statistics.median(times)
        return [[self._cost(e, t) for t in times] for e, times in zip(entrants, timed, strict=True)]

    def call(self, function: Any, *arguments: Any) -> Any:
        timeout = None if self.deadline is None else max(self.deadline - time.monotonic(), 0.5)
        return self.worker.call(function, *arguments, timeout=timeout)

    def _cost(self, entrant: Entrant, seconds: float) -> float:
        return seconds + entrant.overhead_per_call(self.workload)

    def ready(self, entrants: Sequence[Entrant]) -> None:
        for entrant in entrants:
            if entrant not in self._loaded or not self._worker.is_alive:
                self.enter(entrant)

    def _time(self, entrant: Entrant, count: int) -> float:
        if len(self.workload.feeds) == 1:
            return float(self.call(stopwatch.time_calls, entrant.key, count))
        return statistics.fmean(
            self.run(entrant, feeds)[0] for _ in range(count) for feeds in self.workload.feeds
        )
