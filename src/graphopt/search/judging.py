"""Whether a challenger deserves the holder's place, and which candidates may be the result."""

from typing import Any

from graphopt.limits import MIB
from graphopt.measure.timing.paired import WORTHWHILE, SpeedUp
from graphopt.search.drafts import M
from graphopt.search.evaluator import Candidate, Evaluator
from graphopt.search.outcome import Goal

_MIN_GAIN = 1.015
_LEAST_ELSEWHERE = 0.97
_CLEAR_LOSS = 0.9
_CLEARLY_HEAVIER = 1.2
# Twice the original's is promised, and the original also paid for starting the runtime.
_SLOWEST_START = 1.7
_PLANNED_START = 1.5
_UNNOTICED_SECONDS = 0.1
_CONSTANTS_PER_SECOND = 32 * MIB
"""Grappler copies a graph, with its constants, dozens of times."""
BEHIND = "slower than the original at another batch size"
TOO_LATE = "its first call is too slow"


def eligible(finalists: list[Candidate[M]], goal: Goal) -> list[Candidate[M]]:
    fitting = [candidate for candidate in finalists if candidate.target in goal.targets]
    return [candidate for candidate in fitting if not candidate.flaw] or fitting


def why_behind(evaluator: Evaluator[M], holder: Candidate[M], challenger: Candidate[M]) -> str:
    if challenger.is_confined:
        return ""
    step = evaluator.gain_elsewhere(holder, challenger) if holder.elsewhere else 0
    gain = step * (holder.elsewhere or 0)
    # A product of glances is too noisy to condemn it, or to show that there was room for a loss.
    if gain < _LEAST_ELSEWHERE or step < _CLEAR_LOSS:
        gain = evaluator.gain_elsewhere(evaluator.stock, challenger)
    challenger.elsewhere = gain
    return BEHIND if gain < _LEAST_ELSEWHERE else ""


def why_no_better(holder: Candidate[Any], challenger: Candidate[Any], gain: SpeedUp) -> str:
    """Between equally fast ones, the lighter wins."""
    old, new = holder.footprint, challenger.footprint
    weight = new.heavier_than(old) if old and new else 1
    if gain.high < 1:
        return "slower"
    if gain.ratio < _MIN_GAIN or gain.low < 1 - (gain.ratio - 1) / 2:
        is_tie = gain.ratio > 1 / _MIN_GAIN and gain.low > 1 / WORTHWHILE
        return "" if is_tie and weight < 1 / _CLEARLY_HEAVIER else "no gain beyond the noise"
    if challenger.compiles and not holder.compiles and gain.ratio < WORTHWHILE:
        return "about as fast, but needs XLA"
    is_heavier = weight > _CLEARLY_HEAVIER and gain.ratio < WORTHWHILE
    return "about as fast, but heavier to load" if is_heavier else ""


def why_too_late(stock: Candidate[Any], candidate: Candidate[Any]) -> str:
    """Only compiled code may make the first caller wait."""
    old, new = stock.footprint, candidate.footprint
    if candidate.compiles or not (old and new):
        return ""
    limit = _SLOWEST_START * old.first_call_seconds + _UNNOTICED_SECONDS
    return TOO_LATE if new.first_call_seconds > limit else ""


def room_for_constants(stock: Candidate[Any], holder: Candidate[Any]) -> int:
    """The bytes that the holder's graph may take on before it starts too late."""
    old, new = stock.footprint, holder.footprint
    if not (old and new):
        return 0
    spare = _PLANNED_START * old.first_call_seconds + _UNNOTICED_SECONDS - new.first_call_seconds
    return max(round(spare * _CONSTANTS_PER_SECOND / MIB), 0) * MIB
