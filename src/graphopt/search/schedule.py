"""Divides a search's budget, keeping enough back to verify and confirm the winner."""

import math
import statistics
import time

_OVERRUN = 0.05
"""The share of the budget that finishing a better candidate may add."""
_SPARE = 1.1
_COMPILING = 2.0
"""How much longer a trial takes with XLA, until one of each kind has been made."""
_COMPILED_AGAIN = 1.3
"""Verification compiles a winner once more."""
_CONFIRM_SECONDS = 5.0
_LONGEST_DUEL_SECONDS = 6.0
_LONGEST_CONVERSION_SECONDS = 900.0


class Schedule:
    def __init__(self, budget_seconds: float) -> None:
        self.budget = budget_seconds
        self._start = self._trial_start = time.monotonic()
        self.reserve = 0.0
        """What finishing the best candidate so far would take."""
        self.trials_ahead = math.inf
        """Those that wait behind the present one."""
        self._trial_seconds: dict[bool, list[float]] = {False: [], True: []}
        self._attempts = 0

    @property
    def _end(self) -> float:
        return self._start + self.budget

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    def can_finish(self, needed: float) -> bool:
        return needed <= max(self.left + _OVERRUN * self.budget, self.reserve)

    def begin_attempt(self) -> None:
        """It leads to no trial if it changes nothing in the model."""
        self._attempts += 1
        self._trial_start = time.monotonic()

    def end_trial(self, compiles: bool) -> None:
        self._trial_seconds[compiles].append(time.monotonic() - self._trial_start)
        self._trial_start = time.monotonic()

    def has_time_for_trial(self, compiles: bool, count: int = 1) -> bool:
        needed = count * self._expected(compiles) * (_COMPILED_AGAIN if compiles else 1)
        return self.left - self.reserve > needed

    def _expected(self, compiles: bool) -> float:
        factor = _COMPILING if compiles else 1 / _COMPILING
        guesses = [factor * seconds for seconds in self._trial_seconds[not compiles]]
        return statistics.median(self._trial_seconds[compiles] or guesses or [0])

    def enough_for(self, attempts: int, finishing_seconds: float) -> float:
        """A budget for all that is done and that many more attempts, in whole half minutes."""
        more = attempts * sum(map(sum, self._trial_seconds.values())) / max(self._attempts, 1)
        seconds = max(self.elapsed + more + finishing_seconds, self.budget) * _SPARE
        return 30.0 * math.ceil(seconds / 30)

    def trial_deadline(self) -> float:
        """When a candidate counts as hung. No single one may take half of the budget."""
        return min(
            self._end - self.reserve + _OVERRUN * self.budget, time.monotonic() + self.budget / 2
        )

    def required_deadline(self) -> float:
        """For the candidates that are always tried, however slow the original is to verify."""
        return max(self.trial_deadline(), time.monotonic() + self.budget / 5)

    def last_resort_deadline(self) -> float:
        """For a conversion without which there would be no result at all."""
        return time.monotonic() + max(self.left, _LONGEST_CONVERSION_SECONDS)

    def site_deadline(self) -> float:
        spare = self.left - self.reserve - self._expected(False)
        return time.monotonic() + min(spare, self.budget / 10)

    def duel_seconds(self) -> float:
        """Longer where the trials ahead leave time over."""
        spare = (self.left - self.reserve) / (self.trials_ahead + 1) - self._expected(False)
        least = self.budget / 60
        return min(max(spare / 2, least), 2 * least, _LONGEST_DUEL_SECONDS)

    def confirm_seconds(self) -> float:
        return max(min(self.left - 1, self.budget / 40, _CONFIRM_SECONDS), 0.3)
