"""Whether a challenger deserves the holder's place, and which candidates may be the result."""

from typing import Any

from graphopt.measure.timing.paired import WORTHWHILE, SpeedUp
from graphopt.search.drafts import M
from graphopt.search.evaluator import Candidate, Evaluator
from graphopt.search.outcome import Goal

_MIN_GAIN = 1.015
_LEAST_ELSEWHERE = 0.97
_CLEARLY_HEAVIER = 1.2
# Twice the original's is promised, and the original also paid for starting the runtime.
_SLOWEST_START = 1.7
_UNNOTICED_SECONDS = 0.1


def eligible(finalists: list[Candidate[M]], goal: Goal) -> list[Candidate[M]]:
    fitting = [candidate for candidate in finalists if candidate.target in goal.targets]
    return [candidate for candidate in fitting if not candidate.flaw] or fitting


def why_behind(evaluator: Evaluator[M], holder: Candidate[M], challenger: Candidate[M]) -> str:
    challenger.elsewhere = holder.elsewhere * evaluator.gain_elsewhere(holder, challenger)
    if challenger.elsewhere < _LEAST_ELSEWHERE:  # A product of glances is too noisy to condemn it.
        challenger.elsewhere = evaluator.gain_elsewhere(evaluator.stock, challenger)
    is_behind = challenger.elsewhere < _LEAST_ELSEWHERE
    return "slower than the original at another batch size" if is_behind else ""


def why_no_better(holder: Candidate[Any], challenger: Candidate[Any], gain: SpeedUp) -> str:
    """Between equally fast ones, the lighter wins."""
    old, new = holder.footprint, challenger.footprint
    weight = new.heavier_than(old) if old and new else 1
    if gain.high < 1:
        return "slower"
    if gain.ratio < _MIN_GAIN or gain.low < 1 - (gain.ratio - 1) / 2:
        is_lighter = weight < 1 / _CLEARLY_HEAVIER and gain.ratio > 1 / _MIN_GAIN
        return "" if is_lighter else "no gain beyond the noise"
    is_heavier = weight > _CLEARLY_HEAVIER and gain.ratio < WORTHWHILE
    return "about as fast, but heavier to load" if is_heavier else ""


def why_too_late(stock: Candidate[Any], candidate: Candidate[Any]) -> str:
    """Only compiled code may make the first caller wait."""
    old, new = stock.footprint, candidate.footprint
    if candidate.compiles or not (old and new):
        return ""
    limit = _SLOWEST_START * old.first_call_seconds + _UNNOTICED_SECONDS
    return "its first call is too slow" if new.first_call_seconds > limit else ""
