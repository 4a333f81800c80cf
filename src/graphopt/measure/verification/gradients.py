"""Compares the results of two training steps."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from graphopt.measure.verification.compare import Difference, Yardstick, compare
from graphopt.targets.runner import Arrays
from graphopt.targets.tensorflow.training import GRADIENT

# Rounding switches the odd ReLU or maximum over, which moves a gradient far more than an output.
_SLACK = 100
_LOOSEST = 0.3
# Some gradients are zero but for rounding, such as that of a bias before a batch norm.
_NOISE_SHARE = 1e-3


def compare_results(
    expected: Arrays, actual: Arrays, tolerance: float | Callable[[str], Yardstick]
) -> list[Difference]:
    """Outputs by their largest difference, and gradients by the norm of theirs."""
    limits = {name: tolerance(name) if callable(tolerance) else tolerance for name in expected}
    norms = {name: _norm(array) for name, array in expected.items() if name.startswith(GRADIENT)}
    floor = _NOISE_SHARE * max(norms.values(), default=0.0)
    return [
        _compare_gradient(name, array, actual.get(name), limits[name], max(norms[name], floor))
        if name in norms
        else compare(name, array, actual.get(name), limits[name])
        for name, array in expected.items()
    ]


def _compare_gradient(
    name: str,
    expected: np.ndarray,
    actual: np.ndarray | None,
    tolerance: float | Yardstick,
    scale: float,
) -> Difference:
    found = compare(name, expected, actual, tolerance)
    if actual is None or math.isinf(found.error) or not scale:
        return found
    error = _norm(actual.astype(np.float64) - expected.astype(np.float64)) / scale
    allowed = max(found.tolerance, min(found.tolerance * _SLACK, _LOOSEST))
    return dataclasses.replace(found, error=error, tolerance=allowed)


def _norm(array: np.ndarray) -> float:
    values = array.astype(np.float64).ravel()
    return float(np.linalg.norm(values[np.isfinite(values)]))
