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
            raise InputError(self._why_none(expected))
        return found

    def _why_none(self, outputs: Arrays) -> str:
        shapes = types.format_shapes({key: array.shape for key, array in outputs.items()})
        return (
            f"The metric {self.name} needs {self.needs}, and the outputs are {shapes}. "
            "Choose another --metric."
        )

    def _of(self, key: str, old: np.ndarray, new: np.ndarray, call: Call) -> Scores | None:
        raise NotImplementedError


class _Error(Metric):
    name, needs, is_loss = "error", "an output", True

    def _of(self, key: str, old: np.ndarray, new: np.ndarray, call: Call) -> Scores:
        if not _is_float(old):
            return _share_changed(old, new)._replace(original=np.zeros(len(old)))
        if not old.size:  # No detections, say, so whatever the other has is an error.
            old = np.zeros((new := new.reshape(1, -1)).shape)
        first, second = _finite_rows(old, new)
        sizes = np.linalg.norm(first, axis=1)
        lost = np.nan_to_num(np.linalg.norm(second - first, axis=1), nan=np.inf, posinf=np.inf)
        return Scores(np.zeros(len(old)), lost, sizes)


class _Cosine(Metric):
    name, needs = "cosine", "an output with several floats for each example"

    def _of(self, key: str, old: np.ndarray, new: np.ndarray, call: Call) -> Scores | None:
        if not _is_float(old) or old[0].size == 1:
            return None
        first, second = _finite_rows(old, new)
        with np.errstate(all="ignore"):
            lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
            cosines = np.nan_to_num((first * second).sum(1) / lengths, posinf=0, neginf=0)
        ones, is_same = np.ones(len(old)), (first == second).all(1) & (old.shape == new.shape)
        return Scores(ones, np.where(is_same, 0, 1 - cosines), ones)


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
        """Floats without an axis for the vocabulary are scores, and hold no tokens."""
        tokens = {key: x for key, x in expected.items() if not _is_float(x) or np.ndim(x) > 2}
        return super().scores(expected if self.output else tokens or expected, actual, call)

    def _of(self, key: str, old: np.ndarray, new: np.ndarray, call: Call) -> Scores:
        """The padding behind the longer of two sequences does not count. Only the original tells
        which token that is, since a failing model often repeats one."""
        rows = (x.reshape(len(x), -1) for x in self._classes(key, old, new))
        lost, lengths = [], []
        for first, second in zip(*rows, strict=True):
            length = max(_unpadded(row, first[-1:]) for row in (first, second))
            common = min(length, len(first), len(second))
            lost.append(length - np.count_nonzero(first[:common] == second[:common]))
            lengths.append(length)
        return Scores(np.array(lengths), np.array(lost), np.array(lengths))


class _Accuracy(_Top1):
    name, extremes = "accuracy", (-1.0, 1.0)
    _misfit = ""

    def scores(self, expected: Arrays, actual: Arrays, call: Call) -> dict[str, Scores]:
        if call.labels is None:
            raise InputError("The metric accuracy needs labels. Name their array with --labels.")
        self.needs = f"an output that fits labels of shape {types.format_shape(call.labels.shape)}"
        self._misfit = ""
        return super().scores(expected, actual, call)

    def _why_none(self, outputs: Arrays) -> str:
        return self._misfit or super()._why_none(outputs)

    def _of(self, key: str, old: np.ndarray, new: np.ndarray, call: Call) -> Scores | None:
        labels, classes = np.asarray(call.labels), self._classes(key, old, new)
        if labels.size == old.size > classes[0].size:
            labels = _marked_classes(labels.reshape(old.shape))
        if labels.size != classes[0].size:
            return None
        if old.dtype == object:
            labels = np.char.encode(labels) if labels.dtype.kind == "U" else labels
        elif labels.dtype.kind not in "biuf" or (labels != labels.astype(np.int64)).any():
            raise InputError("The labels are not whole numbers. Give each example's class, from 0.")
        elif _is_float(old):
            count = max(old.size // labels.size, 2)
            if (outside := labels[(labels < 0) | (labels >= count)]).size:
                self._misfit = (
                    f"The label {outside[0]:g} does not fit the output {key}, which has {count} "
                    "classes. Count them from 0."
                )
                return None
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
            given = [np.asarray(self._function(x, old, call.examples), float) for x in (old, new)]
            # One number for a whole call is one observation, however many examples it stands for.
            count = call.size if given[0].size > 1 else 1
            had, has = (np.broadcast_to(scores, count) for scores in given)
        if not np.isfinite(had).all():
            raise InputError(
                f"The metric {self.name} gives the original a score that is not finite. Clip it."
            )
        lost, weights = np.where(np.isfinite(has), had - has, np.inf), np.full(count, call.size)
        return {"": Scores(had * weights / count, lost * weights / count, weights / count)}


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


def _unpadded(row: np.ndarray, padding: np.ndarray) -> int:
    """With the first of the padding tokens at its end."""
    return min(int(np.flatnonzero(~np.isin(row, padding)).max(initial=-1)) + 2, len(row))


def _marked_classes(rows: np.ndarray) -> np.ndarray:
    if ((rows == rows.max(-1, keepdims=True)).sum(-1) > 1).any():
        raise InputError(
            "A row of the labels marks several classes, or none. Give one class for each example, "
            "or a metric of your own."
        )
    return np.asarray(rows.argmax(-1))
