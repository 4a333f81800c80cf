"""Scale-aware comparison of two tensors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphopt.ir import types

TOLERANCE = 1e-4
"""Of an element's scale."""

LOW_PRECISION_TOLERANCE = {"float16": 1e-2, "bfloat16": 6e-2}
_SENTINEL = 1e8
_NOISE_FLOOR = 1e-30
# The largest of a tensor's normally distributed elements is this many times its lowest decile.
_SPREAD = 30
_GAP = 100
# Erf, tanh and the like round at the scale of one, however small their result is, and a GELU
# multiplies that by its input.
_SATURATION_SHARE = 1e-2


@dataclass(frozen=True)
class Difference:
    name: str
    error: float
    """The largest difference over the scale; infinite when the two cannot be lined up."""
    tolerance: float
    detail: str = ""

    @property
    def agrees(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        excess = f"differs by {self.error:.2g} of its scale, and the limit is {self.tolerance:.2g}"
        return f"{self.name}: {self.detail or excess}"


@dataclass(frozen=True)
class Yardstick:
    """By default, the scale of every element is the tensor's largest magnitude."""

    tolerance: float = TOLERANCE
    by_element: bool = False
    """Whether scores beside boxes, or logits beside a masked one, get a scale of their own."""
    least_scale: float = 0.0
    """What the tensor is known to reach on other inputs."""
    for_integers: bool = False
    """Whether integers may differ by the tolerance too."""
    reach: float = 10
    """How large the inputs of such a function may have been."""

    def scales(self, expected: np.ndarray) -> np.ndarray:
        """For each element. Those that are not finite count as zero."""
        sizes = magnitudes(expected)
        overall = max(overall_scale(sizes), self.least_scale, _NOISE_FLOOR)
        if not self.by_element or not sizes.any():
            return np.asarray(np.maximum(sizes, overall))
        floor = 0 if _is_distribution(expected) else _SATURATION_SHARE * min(overall, self.reach)
        least = max(_SPREAD * _low_magnitude(sizes), floor, _NOISE_FLOOR)
        return np.asarray(
            np.maximum(sizes, np.minimum(np.maximum(_SPREAD * sizes, least), overall))
        )


def compare(
    name: str,
    expected: np.ndarray,
    actual: np.ndarray | None,
    tolerance: float | Yardstick = TOLERANCE,
) -> Difference:
    yardstick = tolerance if isinstance(tolerance, Yardstick) else Yardstick(tolerance)

    def unlike(detail: str) -> Difference:
        return Difference(name, math.inf, yardstick.tolerance, detail)

    if actual is None:
        return unlike("is missing")
    if expected.shape != actual.shape:
        shapes = [types.format_shape(array.shape) for array in (actual, expected)]
        return unlike(f"has shape {shapes[0]} instead of {shapes[1]}")
    if expected.dtype != actual.dtype:
        return unlike(f"has dtype {actual.dtype} instead of {expected.dtype}")
    # Eight or sixteen bits hold pixels and samples. Wider integers are labels and counts.
    is_quantity = expected.dtype.kind in "iu" and expected.itemsize <= 2 and yardstick.for_integers
    if not is_float(expected) and not is_quantity:
        wrong = int(np.count_nonzero(expected != actual))
        allowed = yardstick.tolerance if yardstick.for_integers else 0.0
        limit = f"{allowed:.2g} of them" if allowed else "none"
        detail = f"{wrong} of {expected.size} elements differ, and {limit} may" if wrong else ""
        return Difference(name, wrong / max(expected.size, 1), allowed, detail)
    first, second = widened(expected), widened(actual)
    finite = np.isfinite(first)
    if not np.array_equal(finite, np.isfinite(second)) or not np.array_equal(
        first[~finite], second[~finite], equal_nan=True
    ):
        return unlike("has NaN or infinity in other places")
    allowed = max(yardstick.tolerance, LOW_PRECISION_TOLERANCE.get(expected.dtype.name, 0))
    errors = distances(first, second) / yardstick.scales(first)
    return Difference(name, float(errors.max(initial=0)), allowed)


def is_float(array: np.ndarray) -> bool:
    return array.dtype.kind in "fc" or array.dtype.name == "bfloat16"


def widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def magnitudes(array: np.ndarray) -> np.ndarray:
    sizes = np.abs(widened(array))
    return np.where(np.isfinite(sizes), sizes, 0)


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Zero where either is not finite."""
    with np.errstate(invalid="ignore", over="ignore"):
        return magnitudes(widened(first) - widened(second))


def overall_scale(sizes: np.ndarray) -> float:
    """The largest, but for a mask's -1e9, which would hide any error in ordinary numbers."""
    scale = float(sizes.max(initial=0))
    if scale < _SENTINEL:
        return scale
    ordinary = float(sizes[sizes < _SENTINEL].max(initial=0))
    return ordinary if 0 < ordinary < _SENTINEL * TOLERANCE else scale


def _low_magnitude(sizes: np.ndarray) -> float:
    """The lowest decile. Masked elements may be most of a tensor, and lie behind a gap."""
    ordered = np.sort(sizes[sizes > 0])
    gaps = np.flatnonzero(ordered[1:] > _GAP * ordered[:-1])
    # A lone element before a gap is just a sum that came near zero.
    count = gaps[-1] + 1 if gaps.size and (gaps[-1] or ordered.size < 100) else ordered.size
    return float(ordered[count // 10])


def _is_distribution(array: np.ndarray) -> bool:
    """A softmax keeps its small probabilities accurate, and a caller may take their log."""
    if not array.ndim or array.dtype.kind == "c" or not (array >= 0).all():
        return False
    return bool(np.allclose(widened(array).sum(-1), 1, atol=1e-3))


def drift(expected: Mapping[str, np.ndarray], actual: Mapping[str, np.ndarray]) -> float:
    """The largest change in any output, as a share of that output's scale."""
    return max((compare(n, a, actual.get(n)).error for n, a in expected.items()), default=0.0)
