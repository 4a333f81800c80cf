"""Picks the best of the measured setups."""

from graphopt.measure.timing.paired import WORTHWHILE
from graphopt.search.advice.results import PLAIN, Advice, Measurement

MAX_ERROR = 0.1
"""Of the outputs' scale. Sixteen bits explain this much, and no more."""


def judge(advice: Advice, is_repeatable: bool) -> None:
    """Fills in each setup's totals, and the recommendation."""
    plain = advice.setups[0].measurement
    assert plain is not None
    costs = {}
    for setup in advice.setups:
        if (found := setup.measurement) is None:
            continue
        setup.break_even_calls = break_even(plain, found, len(advice.shapes))
        if advice.calls is not None:
            shapes_met = min(advice.calls, len(advice.shapes))
            setup.total_seconds = (
                _compile_seconds(found, shapes_met, len(advice.shapes))
                + advice.calls * found.step_seconds
            )
        if is_repeatable and found.error > MAX_ERROR:
            setup.problem = f"its outputs are off by {found.error:.2g} of their scale"
        else:
            cost = found.step_seconds if setup.total_seconds is None else setup.total_seconds
            # Without a faster step, a quicker start is chance.
            if setup.name == PLAIN or setup.break_even_calls is not None:
                costs[setup.name] = cost if setup.name == PLAIN else cost * WORTHWHILE
    advice.recommended = min(costs, key=costs.__getitem__)


def break_even(
    plain: Measurement, other: Measurement, shapes: int, padded_to: int | None = None
) -> int | None:
    """How many calls repay the other's compile time, when they have `padded_to` of the shapes."""
    met = padded_to or shapes
    debt = _compile_seconds(other, met, shapes) - _compile_seconds(plain, met, shapes)
    calls = other.speed_up.break_even(plain.step_seconds, debt)
    return None if calls is None else max(calls, 1)


def _compile_seconds(found: Measurement, met: int, shapes: int) -> float:
    return found.compile_seconds - (found.new_shape_seconds or 0.0) * (shapes - met)
