"""Recognises ranked outputs, such as detections, that differ only in the order of their rows."""

from typing import NamedTuple

import numpy as np

from graphopt.measure.verification.compare import TOLERANCE, compare, is_float, magnitudes, widened
from graphopt.targets.runner import Arrays

_MAX_PAIRS = 1 << 26


class Reordered(NamedTuple):
    outputs: Arrays
    """The actual ones, with their rows in the expected order."""
    within_ties: bool
    """Whether only rows of equal score changed places, whose order no runtime promises."""


def reordered(expected: Arrays, actual: Arrays, name: str) -> list[Reordered]:
    """For each axis that may list the rows of the output `name`, the best match of them."""
    found = []
    for axis in range(min(expected[name].ndim, 2)):
        leading = expected[name].shape[: axis + 1]
        names = [
            key
            for key, array in expected.items()
            if array.shape[: axis + 1] == leading and array.dtype.kind in "fiub" and array.size
            if key in actual and actual[key].shape == array.shape
        ]
        pairs = leading[-1] * sum(expected[key].size for key in names)
        if name not in names or leading[-1] < 2 or pairs > _MAX_PAIRS:
            continue
        first, second = (
            np.concatenate([_rows(side[key], axis) for key in names], -1)
            for side in (expected, actual)
        )
        scales = np.maximum(magnitudes(first).max(1, keepdims=True), 1e-30)
        orders = np.array(list(map(_matching, first / scales, second / scales)))[..., None]
        moved = {
            key: np.take_along_axis(actual[key].reshape(*first.shape[:2], -1), orders, 1)
            for key in names
        }
        outputs = actual | {key: array.reshape(actual[key].shape) for key, array in moved.items()}
        scores = [key for key in names if is_float(expected[key])]
        tied = any(_is_kept_ranking(expected[key], actual[key], axis) for key in scores)
        found.append(Reordered(outputs, tied))
    return found


def _rows(array: np.ndarray, axis: int) -> np.ndarray:
    """As [lists, rows, columns]."""
    return np.reshape(
        np.nan_to_num(widened(array)), (len(array) if axis else 1, array.shape[axis], -1)
    )


def _matching(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each row of `first`, the nearest row of `second` that is still free."""
    order, penalties = np.empty(len(first), int), np.zeros(len(first))
    for index, row in enumerate(first):
        order[index] = np.argmin(np.abs(second - row).max(-1) + penalties)
        penalties[order[index]] = np.inf
    return order


def _is_kept_ranking(expected: np.ndarray, actual: np.ndarray, axis: int) -> bool:
    """Whether some column is sorted, is no constant, and is the same before any reordering."""
    first, second = _rows(expected, axis), _rows(actual, axis)
    steps = np.diff(first, axis=1)
    is_sorted = ((steps <= 0).all((0, 1)) | (steps >= 0).all((0, 1))) & steps.any((0, 1))
    return any(
        compare("", first[..., column], second[..., column], TOLERANCE).agrees
        for column in np.flatnonzero(is_sorted)
    )
