"""Interleaved timing, and what can be concluded from it on a noisy machine."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Timer = Callable[[int], float]
"""Makes that many calls, and returns their mean seconds."""

_MAX_ROUNDS = 200
ROUNDS_FOR_INTERVAL = 6
"""With fewer, the true median lies outside even the extremes more than one time in twenty."""
WORTHWHILE = 1.03
"""Two processes that run the same model differ by this much, through memory layout alone."""


@dataclass(frozen=True)
class SpeedUp:
    """The median of the paired ratios, with a 95% interval where the rounds allow one."""

    ratio: float
    low: float
    high: float
    rounds: int = 0

    @property
    def within_noise(self) -> bool:
        return self.low <= WORTHWHILE and self.high >= 2 - WORTHWHILE

    def break_even(self, baseline_seconds: float, extra_compile_seconds: float) -> int | None:
        """After how many calls the longer compilation has paid off. None without a gain."""
        if self.ratio <= WORTHWHILE:
            return None
        return math.ceil(max(extra_compile_seconds, 0) / (baseline_seconds * (1 - 1 / self.ratio)))

    def __str__(self) -> str:
        spread = "95% interval" if self.rounds >= ROUNDS_FOR_INTERVAL else "too few rounds; range"
        figures = f"{self.ratio:.2f}x ({spread} {self.low:.2f} to {self.high:.2f})"
        if self.within_noise:
            return f"{figures}, within the noise"
        return f"{figures}, {'faster' if self.ratio > 1 else 'slower'}"

    @classmethod
    def of(cls, baseline: Sequence[float], candidate: Sequence[float]) -> "SpeedUp":
        ratios = sorted(old / new for old, new in zip(baseline, candidate, strict=True))
        # The sign test's interval, which assumes nothing about the noise.
        count = len(ratios)
        rank = max(math.floor((count - 1.96 * math.sqrt(count)) / 2) - 1, 0)
        return cls(statistics.median(ratios), ratios[rank], ratios[-1 - rank], count)


SAME = SpeedUp(1.0, 1.0, 1.0)


def interleave(
    timers: Sequence[Timer], seconds: float, min_rounds: int = 8, turn_seconds: float | None = 0.03
) -> list[list[float]]:
    """Each timer's seconds per call in each round. The timers must be warm.

    Without `turn_seconds`, each turn asks a timer for one call.
    """
    counts = [
        1 if turn_seconds is None else max(1, round(turn_seconds / max(timer(1), 1e-6)))
        for timer in timers
    ]
    rounds: list[list[float]] = [[] for _ in timers]
    deadline = time.monotonic() + seconds
    for number in range(_MAX_ROUNDS):
        if number >= min_rounds and time.monotonic() > deadline:
            break
        order = range(len(timers))
        for index in reversed(order) if number % 2 else order:
            rounds[index].append(timers[index](counts[index]))
    return rounds
