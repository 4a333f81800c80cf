"""Adds up a metric's scores, and tells how sure the sum is."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from graphopt.measure.quality.examples import Call
from graphopt.measure.quality.metrics import Metric
from graphopt.targets.runner import Arrays

_Z = 1.96
_FEWEST = 20
"""With fewer examples, their spread says little about that of others."""


@dataclass(frozen=True)
class Quality:
    """A metric's drop from the original to another model, with a 95% interval."""

    metric: str
    output: str
    """The one that the figures are about. Empty for a metric of the user's own."""
    examples: int
    original: float
    value: float
    drop: float
    low: float
    high: float
    max_drop: float | None = None
    examples_needed: int | None = None
    """About how many would show the limit, if the drop is within it and the interval is not."""

    @property
    def within_limit(self) -> bool:
        """Without a limit, only a NaN or an infinity of its own fails."""
        return math.isfinite(self.drop) if self.max_drop is None else self.drop <= self.max_drop

    @property
    def is_decided(self) -> bool:
        """Whether the whole interval lies on one side of the limit."""
        return self.max_drop is not None and not self.low <= self.max_drop < self.high

    def __str__(self) -> str:
        where = f" of {self.output}" if self.output else ""
        spread = f" (95%: {self.low:.2g} to {self.high:.2g})" if math.isfinite(self.high) else ""
        return (
            f"{self.metric}{where} goes from {self.original:.4g} to {self.value:.4g} on "
            f"{self.examples} example(s): a drop of {self.drop:.3g}{spread}"
        )


class Tally:
    def __init__(self, metric: Metric, max_drop: float | None) -> None:
        self._metric, self._max_drop = metric, max_drop
        self.examples = 0
        # By output: the sums of the products of 1, the original's score, the loss and the weight.
        self._moments: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((4, 4)))

    def add(self, call: Call, expected: Arrays, actual: Arrays) -> None:
        self.examples += call.size
        for key, scores in self._metric.scores(expected, actual, call).items():
            rows = np.array([np.ones(len(scores.lost)), *scores], np.float64)
            with np.errstate(all="ignore"):
                self._moments[key] += rows @ rows.T

    def quality(self) -> Quality:
        """Of the output that drops most. Labels are about the one that gets most of them right."""
        if min(self._metric.extremes, default=0) < 0:
            return self._of(*max(self._moments.items(), key=lambda each: each[1][0, 1]))
        found = [self._of(key, moments) for key, moments in self._moments.items()]
        return max(found, key=lambda each: (each.drop, each.high))

    def _of(self, key: str, moments: np.ndarray) -> Quality:
        _, had, lost, weight = map(float, moments[0])
        original = had / (weight or 1)
        drop = lost / (weight or 1) if math.isfinite(lost) else math.inf
        low, high = self._interval(moments)
        limit, needed = self._max_drop, None
        if limit is not None and drop < limit < high:
            factors = (1.1**step for step in range(1, 150))
            enough = next((f for f in factors if self._interval(f * moments)[1] <= limit), None)
            needed = int(float(f"{enough * self.examples:.2g}")) if enough else None
        value = drop if self._metric.is_loss else original - drop
        figures = original, value, drop, min(low, drop), max(high, drop)
        return Quality(self._metric.name, key, self.examples, *figures, limit, needed)

    def _interval(self, moments: np.ndarray) -> tuple[float, float]:
        """That of a ratio of sums. As Agresti and Coull do, it adds examples at the extremes."""
        count, weight, extremes = moments[0, 0], moments[0, 3], self._metric.extremes
        least = -math.inf if not (extremes or self._metric.is_loss) else min(extremes, default=0)
        if not math.isfinite(moments[0, 2]):
            return math.inf, math.inf
        if not weight or (count < _FEWEST and not extremes):
            return least, math.inf
        for extreme in extremes:
            row = np.array([1, 0, extreme * weight / count, weight / count])
            moments = moments + _Z**2 / 2 * np.outer(row, row)
        middle = moments[0, 2] / moments[0, 3]
        squares = moments[2, 2] - 2 * middle * moments[2, 3] + middle**2 * moments[3, 3]
        reach = _Z * math.sqrt(max(squares, 0)) / moments[0, 3]
        return float(max(middle - reach, least)), float(middle + reach)
