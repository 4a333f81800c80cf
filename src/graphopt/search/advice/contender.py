"""One setup of a model in a process of its own, so that its memory and its crashes are its own."""

import itertools
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from graphopt.ir import Signature
from graphopt.measure import stopwatch
from graphopt.measure.timing.paired import SpeedUp, interleave
from graphopt.measure.verification.compare import compare
from graphopt.measure.worker import Worker
from graphopt.runtimes import Arrays, Target
from graphopt.search.advice import probes
from graphopt.search.advice.results import Measurement
from graphopt.search.advice.workload import TIMED_SHAPES

_keys = itertools.count()
_RACE_SECONDS = 2.0
_ROUNDS = 6
_HOPELESS = 3
"""A setup that is this many times slower needs no careful timing."""


class _FirstCall(NamedTuple):
    extra_seconds: float
    steady_seconds: float
    compilations: int


class Contender:
    """Each method may raise RunError."""

    def __init__(
        self, worker: Worker, target: Target, signature: Signature, patience: float | None = None
    ) -> None:
        self._worker, self._patience = worker, patience
        self._key = f"advised {next(_keys)}"
        self._first_calls: list[_FirstCall] = []
        self._feeds: Sequence[Arrays] = ()
        self.outputs: Arrays = {}
        worker.call(stopwatch.load, self._key, target, signature)

    @property
    def slowest_call_seconds(self) -> float:
        return max(call.extra_seconds + call.steady_seconds for call in self._first_calls)

    def warm_up(self, feeds: Sequence[Arrays], seconds: float, plain: "Contender | None") -> None:
        """Meets each shape once, for as long as `seconds` last after the timed ones."""
        self._feeds, self._first_calls = feeds, []
        deadline = time.monotonic() + seconds
        for index, arrays in enumerate(feeds):
            if index >= TIMED_SHAPES and (time.monotonic() > deadline or self._trails(plain)):
                break
            first, outputs, count = self._worker.call(
                probes.first_call, self._key, arrays, timeout=self._patience
            )
            steady = self._worker.call(
                probes.time_calls, self._key, [arrays], 1, timeout=self._patience
            )
            self._first_calls.append(_FirstCall(max(first - steady, 0.0), steady, count))
            self.outputs = self.outputs if index else outputs

    def race(self, plain: "Contender") -> tuple[list[float], SpeedUp]:
        """The plain model's seconds in each round, and this one's speed-up over it."""
        if self._trails(plain):
            old, new = plain._steady_seconds, self._steady_seconds
            return [], SpeedUp.of(old, new)
        old, new = interleave([plain.time, self.time], _RACE_SECONDS, _ROUNDS)
        return old, SpeedUp.of(old, new)

    def time(self, count: int) -> float:
        return self._worker.call(
            probes.time_calls, self._key, list(self._feeds[:TIMED_SHAPES]), count
        )

    def measurement(
        self, step_seconds: float, speed_up: SpeedUp, plain: "Contender"
    ) -> Measurement:
        first, *later = self._first_calls
        scale = (len(self._feeds) - 1) / len(later) if later else 0.0
        new_shape = statistics.fmean(call.extra_seconds for call in later) if later else None
        errors = [
            compare(k, array, self.outputs.get(k)).error for k, array in plain.outputs.items()
        ]
        return Measurement(
            step_seconds=step_seconds,
            speed_up=speed_up,
            compile_seconds=first.extra_seconds + (new_shape or 0.0) * (len(self._feeds) - 1),
            new_shape_seconds=new_shape,
            compilations=first.compilations + round(scale * sum(c.compilations for c in later)),
            recompilations=round(scale * sum(call.compilations > 0 for call in later)),
            shapes_run=len(self._first_calls),
            peak_memory_bytes=self._worker.call(stopwatch.peak_memory_bytes),
            error=max(errors, default=0.0),
        )

    @property
    def _steady_seconds(self) -> list[float]:
        return [call.steady_seconds for call in self._first_calls[:TIMED_SHAPES]]

    def _trails(self, plain: "Contender | None") -> bool:
        """Short calls are cheap to time well, and one of them proves nothing."""
        own = sum(self._steady_seconds)
        is_long = own > _RACE_SECONDS / _ROUNDS
        return plain is not None and is_long and own > _HOPELESS * sum(plain._steady_seconds)
