"""Compares a result's answers with its original's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from tools.fuzz.calls import MISSING
from tools.fuzz.views import Answers

FAILS = "does not run"
_TOLERANCE = 1e-4
_NOISE_MARGIN = 4


@dataclass(frozen=True)
class Rules:
    is_exact: bool = True
    """Otherwise the result only has to run on the example, stay finite and keep its shapes."""
    must_reject: bool = True
    has_state: bool = False
    absent_is_zero: bool = False
    """A gradient that is zero may also be missing."""


def flaws(
    want: Answers, got: Answers, rules: Rules, shaken: Callable[[], Sequence[Answers]]
) -> Iterator[str]:
    """`shaken` gives runs of the original under rounding-sized noise. It is seldom needed."""
    shaken = cache(shaken)
    for call, expected in want.items():
        actual = got[call]
        if isinstance(expected, str):
            if rules.must_reject and not isinstance(actual, str):
                yield f"{call}: answers, where the original rejects: {expected}"
            if rules.has_state:
                return  # Nothing says which writes a failed call has made.
        elif isinstance(actual, str):
            yield f"{call}: {FAILS}: {actual}"
        else:
            for name, array in expected.items():
                found = actual.get(name, np.zeros_like(array) if rules.absent_is_zero else None)
                movement = _movement(call, name, array, shaken)
                if flaw := _flaw(array, found, rules, call == MISSING, movement):
                    yield f"{call}, {name}: {flaw}"
        if not rules.is_exact:
            return


def _flaw(
    want: np.ndarray,
    got: np.ndarray | None,
    rules: Rules,
    nan_counts: bool,
    movement: Callable[[], float],
) -> str | None:
    if got is None:
        return "is gone"
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{got.shape} instead of {want.dtype}{want.shape}"
    if want.dtype.kind != "f":
        return None if np.array_equal(want, got) else f"{got} instead of {want}"
    is_finite = np.isfinite(want)
    if not nan_counts and not is_finite.all():
        return None
    if not rules.is_exact:
        return None if np.isfinite(got).all() else "is not finite"
    # The inputs are of order one, so a smaller output is the remainder of a cancellation.
    scale = np.abs(want[is_finite]).max(initial=1)
    error = _distance(want, got)
    if error <= _TOLERANCE * scale or error <= _TOLERANCE * scale + _NOISE_MARGIN * movement():
        return None
    return (
        f"differs by {error / scale:.2g} of its scale, and by {movement() / scale:.2g} under noise"
    )


def _movement(
    call: str, name: str, want: np.ndarray, shaken: Callable[[], Sequence[Answers]]
) -> Callable[[], float]:
    def measure() -> float:
        runs = [run[call] for run in shaken() if not isinstance(run.get(call, ""), str)]
        return max((_distance(want, run[name]) for run in runs if name in run), default=0)

    return measure


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    if first.shape != second.shape:
        return np.inf
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(np.abs(first - second), nan=np.inf, posinf=np.inf)
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    return float(gaps[~same].max(initial=0))


def well_defined(first: Answers, second: Answers) -> list[str]:
    """The calls that two runs of the original both reject, or answer in the same shapes.

    TensorFlow's kernels disagree about an image that is smaller than its window.
    """

    def form(answer) -> object:
        return None if isinstance(answer, str) else {k: v.shape for k, v in answer.items()}

    return [call for call in first if form(first[call]) == form(second[call])]


def reject_alike(first: Answers, second: Answers) -> bool:
    """Whether two runs of the original give the same reason for each call that they reject.

    Where a convolution has no output, oneDNN returns unset memory in the shape of its input.
    Whether a later op then objects is an accident, which a result need not repeat.
    """
    return all(answer == second[call] for call, answer in first.items() if isinstance(answer, str))
