"""Scale-aware comparison of two tensors."""

import math
from dataclasses import dataclass

import numpy as np

from graphopt.ir import types

TOLERANCE = 1e-4
"""Of a tensor's scale: its largest magnitude."""

LOW_PRECISION_TOLERANCE = {"float16": 1e-2, "bfloat16": 6e-2}
_SENTINEL = 1e8
_NOISE_FLOOR = 1e-30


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
        return f"{self.name}: " + (self.detail or f"differs by {self.error:.2g} of its scale")


def compare(
    name: str, expected: np.ndarray, actual: np.ndarray | None, tolerance: float = TOLERANCE
) -> Difference:
    def unlike(detail: str) -> Difference:
        return Difference(name, math.inf, tolerance, detail)

    if actual is None:
        return unlike("is missing")
    if expected.shape != actual.shape:
        shapes = [types.format_shape(array.shape) for array in (actual, expected)]
        return unlike(f"has shape {shapes[0]} instead of {shapes[1]}")
    if expected.dtype != actual.dtype:
        return unlike(f"has dtype {actual.dtype} instead of {expected.dtype}")
    if expected.dtype.kind not in "fc" and expected.dtype.name != "bfloat16":
        wrong = int(np.count_nonzero(expected != actual))
        detail = f"{wrong} of {expected.size} elements differ" if wrong else ""
        return Difference(name, wrong / max(expected.size, 1), 0.0, detail)
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    first, second = expected.astype(wide), actual.astype(wide)
    finite = np.isfinite(first)
    if not np.isfinite(second[finite]).all() or not np.array_equal(
        first[~finite], second[~finite], equal_nan=True
    ):
        return unlike("has NaN or infinity in other places")
    tolerance = max(tolerance, LOW_PRECISION_TOLERANCE.get(expected.dtype.name, 0))
    return Difference(name, _relative_error(first[finite], second[finite]), tolerance)


def _relative_error(expected: np.ndarray, actual: np.ndarray) -> float:
    sizes = np.abs(expected)
    scale = sizes.max(initial=0)
    # A mask's -1e9 beside ordinary numbers would hide any error in them.
    ordinary = sizes[sizes < _SENTINEL].max(initial=0)
    if scale >= _SENTINEL and 0 < ordinary < _SENTINEL * TOLERANCE:
        scale = ordinary
    errors = np.abs(expected - actual) / np.maximum(sizes, max(scale, _NOISE_FLOOR))
    return float(errors.max(initial=0))
