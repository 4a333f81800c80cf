"""Interpolation between the shapes that a calibration measured."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np

Point: TypeAlias = Sequence[float]
"""A kernel's sizes, then a positive value at those sizes."""

# Measurements are noisy, so the surface need not pass through each one.
_SMOOTHING = 0.25


class Surface:
    """In logarithms, with a linear radial basis. Flat outside the points."""

    def __init__(self, points: Sequence[Point]) -> None:
        table = np.log2(np.array(points, float))
        sizes, values = table[:, :-1], table[:, -1]
        self._bounds, self._sizes = (sizes.min(0), sizes.max(0)), _with_product(sizes)
        count = len(values)
        distances = np.linalg.norm(self._sizes[:, None] - self._sizes, axis=-1)
        system = np.ones((count + 1, count + 1))
        system[:count, :count], system[count, count] = _SMOOTHING * np.eye(count) - distances, 0
        self._weights = np.linalg.solve(system, np.append(values, 0))
        self._known: dict[tuple[float, ...], float] = {}

    def at(self, size: tuple[float, ...]) -> float:
        if size not in self._known:
            width = len(self._bounds[0])
            place = np.log2(np.maximum([*size, *[1] * width][:width], 1))
            place = _with_product(np.clip(place, *self._bounds))
            distances = np.linalg.norm(self._sizes - place, axis=-1)
            self._known[size] = float(2 ** (self._weights[-1] - distances @ self._weights[:-1]))
        return self._known[size]


def _with_product(logs: np.ndarray) -> np.ndarray:
    """Kernels change their method at some total size, whatever the shape."""
    return np.concatenate([logs, logs.sum(-1, keepdims=True)], -1)


def surface_through(points: Sequence[Point]) -> Surface:
    """A fit prices the same kernels on many devices that share their points."""
    return _cached(tuple(map(tuple, points)))


_cached = lru_cache(maxsize=1024)(Surface)
