"""Whether a challenger deserves the holder's place. Each function gives the reason why not."""

from typing import Any

from graphopt.measure.timing.paired import WORTHWHILE, SpeedUp
from graphopt.search.evaluator import Candidate

_MIN_GAIN = 1.015
_CLEARLY_HEAVIER = 1.2
# Twice the original's is promised, and the original also paid for starting the runtime.
_SLOWEST_START = 1.7
_UNNOTICED_SECONDS = 0.05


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


def why_too_late(stock: Candidate[Any], holder: Candidate[Any], challenger: Candidate[Any]) -> str:
    """Only compiled code may make the first caller wait."""
    original, old, new = (each.footprint for each in (stock, holder, challenger))
    if challenger.compiles or not (original and old and new):
        return ""
    limit = _SLOWEST_START * original.first_call_seconds + _UNNOTICED_SECONDS
    is_in_time = holder.compiles or old.first_call_seconds <= limit
    limit = limit if is_in_time else old.first_call_seconds * _CLEARLY_HEAVIER
    return "its first call is too slow" if new.first_call_seconds > limit else ""
