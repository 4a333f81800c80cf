"""How far a model moves by itself, under changes of the size of rounding."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from graphopt.formats.model import Model
from graphopt.ir import attrs, types
from graphopt.limits import MAX_FOLDED_BYTES
from graphopt.measure.verification.compare import (
    Difference,
    Yardstick,
    compare,
    distances,
    is_float,
    magnitudes,
    overall_scale,
)
from graphopt.targets.runner import Arrays

AMPLITUDE = 4e-6
"""Relative: about what float32's rounding adds up to over a few dozen layers."""

TURNS = 6
"""How often the inputs are shaken, at most."""

_HALF_AMPLITUDES = {"float16": 1e-3, "bfloat16": 8e-3}
_MARGIN = 2
# Noise excuses a sensitive element. It does not excuse a tensor that is wrong all over.
_BULK = 16
_BULK_ERROR = 2e-2


def shaken(array: np.ndarray, turn: int) -> np.ndarray:
    """Each odd turn mirrors the one before, so that one of them crosses a threshold nearby.

    As with rounding, equal values stay equal. Whole numbers may be sizes or ids, and stay.
    """
    if not is_float(array) or array.dtype.kind == "c":
        return array
    wide = np.atleast_1d(array).astype(np.float64)
    if np.array_equal(wide, np.round(wide), equal_nan=True):
        return array
    odd_multiplier = np.random.default_rng(turn // 2).integers(1 << 63, dtype=np.uint64) * 2 + 1
    bits = wide.view(np.uint64)
    hashed = ((bits ^ (bits >> np.uint64(29))) * odd_multiplier).view(np.int64) / 2.0**63
    amplitude = _HALF_AMPLITUDES.get(array.dtype.name, AMPLITUDE) * (-1) ** turn
    return np.asarray(wide * (1 + amplitude * hashed), array.dtype).reshape(array.shape)


def shaken_feeds(feeds: Arrays, turn: int) -> Arrays:
    return {name: shaken(array, turn) for name, array in feeds.items()}


def shaken_model(model: Model, turn: int) -> Model:
    """Noise in every layer, which also reaches a model whose inputs are tokens or pixels."""
    copy = model.copy()
    weights = copy.weights
    for key in weights.keys():  # noqa: SIM118 (Weights is no mapping)
        if weights.dtype(key) in types.FLOATS and math.prod(weights.shape(key)) > 1:
            weights[key] = shaken(weights[key], turn)
    for node in (node for graph in copy.program.graphs for node in graph.find("Const")):
        tensor = node.attrs["value"].tensor
        is_weight = node.attr("dtype") in types.FLOATS and tensor.tensor_shape.dim
        if is_weight and attrs.tensor_bytes(tensor) <= MAX_FOLDED_BYTES:
            node.set_attr("value", shaken(attrs.decode_tensor(tensor), turn))
    return copy


def is_beyond_noise(expected: np.ndarray, actual: np.ndarray, found: Difference) -> bool:
    """Whether no measurement could excuse the difference."""
    if math.isinf(found.error):
        return True
    if not is_float(expected) or expected.size < _BULK:
        return False
    limit = max(_BULK_ERROR, found.tolerance) * overall_scale(magnitudes(expected))
    return bool(np.median(distances(expected, actual)) > limit)


def against_noise(
    found: Difference,
    expected: np.ndarray,
    actual: np.ndarray,
    noisy: Sequence[np.ndarray],
    yardstick: Yardstick,
    margin: float = _MARGIN,
) -> Difference:
    """`found`, with the limit that the original's `noisy` outputs justify."""
    noisy = [each for each in noisy if math.isfinite(compare("", expected, each).error)]
    if not noisy or math.isinf(found.error):
        return found
    if expected.dtype.kind in "SUO":
        errors, moves = expected != actual, np.any([expected != each for each in noisy], axis=0)
        return _excused(found, found.error) if not (errors & ~moves).any() else found
    errors = distances(expected, actual)
    moves = np.max([distances(expected, each) for each in noisy], axis=0)
    scales = yardstick.scales(expected)
    if is_float(expected):
        plain, reach = found.tolerance * scales, margin * _moves_of_peers(expected, moves, scales)
    else:
        plain, reach = np.zeros_like(scales), np.full_like(scales, moves.max(initial=0))
    limits = np.maximum(plain, reach)
    # Where noise tips a few elements over a step, it does not allow that step for them all.
    if np.count_nonzero(errors > plain) > margin * np.count_nonzero(margin * moves > plain):
        return found
    if not is_float(expected):
        return _excused(found, found.error) if (errors <= limits).all() else found
    is_within = (errors <= limits).all()
    worst = np.argmax(errors / (scales if is_within else limits))
    error, limit = (float((each / scales).flat[worst]) for each in (errors, limits))
    result = dataclasses.replace(found, error=error, tolerance=limit)
    return _excused(result, limit) if is_within else result


def _excused(found: Difference, limit: float) -> Difference:
    detail = "differs by no more than rounding-sized noise moves the original"
    return dataclasses.replace(found, tolerance=limit, detail=detail)


def _moves_of_peers(expected: np.ndarray, moves: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """For each element, the largest move among those within its scale. Its own is one sample."""
    sizes = magnitudes(expected).ravel()
    order = np.argsort(sizes)
    largest_so_far = np.maximum.accumulate(moves.ravel()[order])
    return np.asarray(largest_so_far[np.searchsorted(sizes[order], scales, "right") - 1])
