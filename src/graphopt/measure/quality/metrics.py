"""What each metric makes of one call's outputs. Arrays here have a row for each example."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphopt.errors import InputError, explained
from graphopt.ir import types
from graphopt.measure.quality.examples import Call
from graphopt.targets.runner import Arrays
from graphopt.workers.extensions import import_module

Function: TypeAlias = Callable[[Arrays, Arrays, Arrays], Any]
"""From a model's outputs, the original's, and the examples, to a score. Higher is better."""


class Scores(NamedTuple):
    """For each example. A metric's value is a sum of these over the sum of the weights."""

    original: np.ndarray
    lost: np.ndarray
    weights: np.ndarray


class Metric:
    name = ""
    needs = ""
    """The kind of output that it reads."""
    extremes: tuple[float, ...] = ()
    """What a single example may lose, if it loses all or nothing."""
    is_loss = False

    def __init__(self, output: str = "") -> None:
        self.output = output

    def scores(self, expected: Arrays, actual: Arrays, call: Call) -> dict[str, Scores]:
        """By output."""
        if self.output and self.output not in expected:
            raise InputError(f"There is no output {self.output}. Choose: {', '.join(expected)}.")
        found = {}
        for key in [self.output] if self.output else expected:
            if key not in actual:
                raise InputError(f"The second model has no output {key}. Compare another one.")
            old, new = _by_example(expected[key], call), _by_example(actual[key], call)
            if (scores := self._of(key, old, new, call)) is not None:
                found[key] = scores
        if not found:
            shapes = types.format_shapes({key: array.shape for key, array in expected.items()})
            raise InputError(
                f"The metric {self.name} needs {self.needs}, and the outputs are {shapes}. "
                "Choose another --metric."
            )
        return found

    def _of(self, key: str, old: np.ndarray, new: np.ndarray, call: Call) -> Scores | None:
        raise NotImplementedError


class _Error(Metric):
    name, needs, is_loss = "error", "an output", True

    def _of(self, key: str, old: np.ndarray, new: np.ndarray, call: Call) -> Scores:
        if not _is_float(old):
            return _share_changed(old, new)._replace(original=np.zeros(len(old)))
        first, second = _finite_rows(old, new)
        sizes = np.linalg.norm(first, axis=1)
        lost = np.nan_to_num(np.linalg.norm(second - first, axis=1), nan=np.inf, posinf=np.inf)
        return Scores(np.zeros(len(old)), lost, sizes)


class _Cosine(Metric):
    name, needs = "cosine", "an output with several floats for each example"

    def _of(self, key: str, old: np.ndarray, new: np.ndarray, call: Call) -> Scores | None:
        if not _is_float(old) or old[0].size < 2:
            return None
        first, second = _finite_rows(old, new)
        with np.errstate(all="ignore"):
            lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
            cosines = np.nan_to_num((first * second).sum(1) / lengths, posinf=0, neginf=0)
        ones = np.ones(len(old))
        return Scores(ones, np.where((first == second).all(1), 0, 1 - cosines), ones)


class _Top1(Metric):
    name, needs, extremes = "top1", "an output", (0.0, 1.0)

    def __init__(self, output: str = "") -> None:
        super().__init__(output)
        self._logits: set[str] = set()

    def _of(self, key: str, old: np.ndarray, new: np.ndarray, call: Call) -> Scores | None:
        return _share_changed(*self._classes(key, old, new))

    def _classes(self, key: str, old: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
        """A single column is a probability, until a value outside 0 to 1 shows it is a logit."""
        if not _is_float(old):
            return [old, new]
        if old.ndim > 1 and old.shape[-1] > 1:
            return [np.where(np.isnan(x).any(-1), -1, x.argmax(-1)) for x in (old, new)]
        if ((old < 0) | (old > 1)).any():
            self._logits.add(key)
        middle = 0 if key in self._logits else 0.5
        return [np.where(np.isnan(x), -1, x > middle) for x in (old, new)]


class _Tokens(_Top1):
    name = "tokens"

    def scores(self, expected: Arrays, actual: Arrays, call: Call) -> dict[str, Scores]:
        """The scores that a generator returns beside its tokens say nothing more."""
        tokens = {key: array for key, array in expected.items() if not _is_float(array)}
        return super().scores(expected if self.output else tokens or expected, actual, call)

    def _of(self, key: str, old: np.ndarray, new: np.ndarray, call: Call) -> Scores:
        """The padding behind the longer of two sequences does not count."""
        rows = (x.reshape(len(x), -1) for x in self._classes(key, old, new))
        lost, lengths = [], []
        for first, second in zip(*rows, strict=True):
            length = max(_unpadded(first), _unpadded(second))
            common = min(length, len(first), len(second))
            lost.append(length - np.count_nonzero(first[:common] == second[:common]))
            lengths.append(length)
        return Scores(np.array(lengths), np.array(lost), np.array(lengths))


class _Accuracy(_Top1):
    name, extremes = "accuracy", (-1.0, 1.0)

    def scores(self, expected: Arrays, actual: Arrays, call: Call) -> dict[str, Scores]:
        if call.labels is None:
            raise InputError("The metric accuracy needs labels. Name their array with --labels.")
        self.needs = f"an output that fits labels of shape {types.format_shape(call.labels.shape)}"
        return super().scores(expected, actual, call)

    def _of(self, key: str, old: np.ndarray, new: np.ndarray, call: Call) -> Scores | None:
        labels, classes = np.asarray(call.labels), self._classes(key, old, new)
        if labels.size == old.size > classes[0].size:
            labels = labels.reshape(old.shape).argmax(-1)
        if labels.size != classes[0].size:
            return None
        if old.dtype == object:
            labels = np.char.encode(labels) if labels.dtype.kind == "U" else labels
        elif labels.dtype.kind not in "biuf" or (labels != labels.astype(np.int64)).any():
            raise InputError("The labels are not whole numbers. Give each example's class, from 0.")
        elif _is_float(old):
            _check_range(labels, key, max(old.size // labels.size, 2))
        labels = labels.reshape(len(old), -1)
        right = [
            (x.reshape(labels.shape) == labels).sum(1) if x.size == labels.size else 0
            for x in classes
        ]
        weights = np.full(len(old), labels.shape[1])
        return Scores(np.asarray(right[0]), np.subtract(right[0], right[1]), weights)


class _Own(Metric):
    def __init__(self, function: Function, name: str) -> None:
        super().__init__()
        self._function, self.name = function, name

    def scores(self, expected: Arrays, actual: Arrays, call: Call) -> dict[str, Scores]:
        old, new = ({k: _by_example(a, call) for k, a in x.items()} for x in (expected, actual))
        advice = "It takes (outputs, original, examples), and gives a number for each example."
        with explained(f"The metric {self.name} failed", advice):
            had, has = (
                np.broadcast_to(np.asarray(self._function(x, old, call.examples), float), call.size)
                for x in (old, new)
            )
        return {"": Scores(had, np.nan_to_num(had - has, nan=np.inf), np.ones(call.size))}


_BUILT_IN = {kind.name: kind for kind in (_Top1, _Accuracy, _Cosine, _Tokens, _Error)}


def metric_named(given: str | Function) -> Metric:
    if callable(given):
        return _Own(given, getattr(given, "__name__", "function"))
    name, _, output = given.partition(":")
    if name in _BUILT_IN:
        return _BUILT_IN[name](output)
    file, _, function = given.rpartition(":")
    if not file.endswith(".py"):
        listed = ", ".join(_BUILT_IN)
        raise InputError(f"There is no metric {given}. Choose from {listed}, or FILE.py:function.")
    with explained(f"Cannot use the metric {given}", "Name a .py file and a function in it."):
        return _Own(getattr(sys.modules[import_module(file)], function), given)


def _by_example(output: np.ndarray, call: Call) -> np.ndarray:
    """An output without a row for each example counts as one example's."""
    output = np.asarray(output)
    return output[: call.size] if output.shape[:1] == (call.rows,) else output[None]


def _is_float(array: np.ndarray) -> bool:
    return types.dtype_of(array) in types.FLOATS


def _finite_rows(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zeros where both have the same NaN or infinity. An output of another shape is all lost."""
    new = new if new.shape == old.shape else np.zeros(old.shape)
    first, second = (x.reshape(len(x), -1).astype(np.float64) for x in (old, new))
    shared = ~np.isfinite(first) & ((first == second) | (np.isnan(first) & np.isnan(second)))
    return np.where(shared, 0, first), np.where(shared, 0, second)


def _share_changed(old: np.ndarray, new: np.ndarray) -> Scores:
    sizes = np.full(len(old), max(old[0].size, 1))
    lost = (old != new).reshape(len(old), -1).sum(1) if old.shape == new.shape else sizes
    return Scores(sizes, lost, sizes)


def _unpadded(row: np.ndarray) -> int:
    """With the first of the equal tokens at its end."""
    return min(int(np.flatnonzero(row != row[-1:]).max(initial=-1)) + 2, len(row))


def _check_range(labels: np.ndarray, key: str, classes: int) -> None:
    if (outside := labels[(labels < 0) | (labels >= classes)]).size:
        raise InputError(
            f"The label {outside[0]:g} does not fit the output {key}, which has {classes} classes. "
            "Count them from 0, or name the output with --metric accuracy:OUTPUT."
        )
