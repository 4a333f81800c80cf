"""The user's examples, checked against a signature and cut into calls."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphopt.analysis.fact import merged_shape
from graphopt.errors import InputError, explained
from graphopt.ir import Signature, types
from graphopt.ir.signature import find_input
from graphopt.measure.request import UNNAMED, Request, read_arrays
from graphopt.measure.samples import checked_feeds
from graphopt.targets.runner import Arrays, shapes_of

Data: TypeAlias = str | os.PathLike[str] | Iterable[Any]
"""A file, one batch, or a stream of them. A batch is an array, a dict of them, or a pair of
either with its labels."""

_PAIRED_LABELS = "labels"
_ENDLESS = -1


class Call(NamedTuple):
    feeds: Arrays
    examples: Arrays
    """All that the data has for them, with a row for each."""
    labels: np.ndarray | None
    size: int
    """In examples."""
    rows: int
    """More than that where a fixed batch had to be filled up."""


class Examples:
    """Each call has the batch size of the timed one, since dynamic ranges depend on it."""

    def __init__(
        self,
        data: Data,
        labels: str | None,
        signature: Signature,
        request: Request,
        mixes: bool = False,
    ) -> None:
        """If it `mixes`, the examples of a call come from all over their batch."""
        self._mixes = mixes
        self._batches, self._labels, self._signature = _batches(data), labels, signature
        self._given = checked_feeds(signature, request.inputs or {})
        pins = {find_input(signature, name): shape for name, shape in request.shapes.items()}
        self._shapes = {
            key: merged_shape(pins.get(key), ref.shape) for key, ref in signature.inputs.items()
        }

    def __iter__(self) -> Iterator[Call]:
        """A stream may be good for one pass only."""
        pending: list[Arrays] = []
        rows, rng = 1, np.random.default_rng(0)
        for batch in self._batches:
            arrays = self._keyed(batch)
            rows, length = self._rows(arrays), _length(arrays)
            for index in rng.permutation(length) if self._mixes and rows > 1 else range(length):
                row = {k: a[index : index + 1] if a.ndim else a for k, a in arrays.items()}
                if pending and (len(pending) == rows or shapes_of(row) != shapes_of(pending[0])):
                    yield self._call(pending, rows)
                    pending = []
                pending.append(row)
        if not pending:
            raise InputError("The data has no examples. Give arrays with a row for each.")
        yield self._call(pending, rows)

    def _keyed(self, batch: Any) -> Arrays:
        """By the signature's keys. Labels and whatever else the batch holds keep their names."""
        arrays, inputs = _named(batch), self._signature.inputs
        held = ", ".join(arrays)
        keys = {name: key for key, ref in inputs.items() for name in (ref.node_name, ref.tensor)}
        keys |= {UNNAMED: next(iter(inputs))} if len(inputs) == 1 else {}
        arrays = {name if name in inputs else keys.get(name, name): a for name, a in arrays.items()}
        arrays = {key: array for key, array in self._given.items() if not array.ndim} | arrays
        if missing := [key for key in inputs if key not in arrays]:
            raise InputError(
                f"The data lacks the input {', '.join(missing)}. It has: {held}. Name each array "
                "after its input, as in numpy.savez(file, NAME=array)."
            )
        if self._labels is not None and self._labels not in arrays:
            raise InputError(f"The data has no labels named {self._labels}. It has: {held}.")
        for key, shape in self._shapes.items():
            array = arrays[key]
            own = array.shape[1:] if self._is_stacked(key, array) else (None, *array.shape[1:])
            if array.ndim and not types.shapes_compatible(shape, own):
                raise InputError(
                    f"The data's {key} has shape {types.format_shape(array.shape)}, but the model "
                    f"takes {types.format_shape(shape)}. Give a row of that shape for each example."
                )
        return arrays

    def _is_stacked(self, key: str, array: np.ndarray) -> bool:
        """Whether each row is a whole feed, as for an input without a batch axis."""
        shape = self._shapes[key]
        return shape is not None and array.ndim == len(shape) + 1

    def _rows(self, arrays: Arrays) -> int:
        if any(self._is_stacked(key, arrays[key]) for key in self._shapes):
            return 1
        given = (len(array) for array in self._given.values() if array.ndim)
        return self._fixed_rows or next(given, 1) or 1

    @property
    def _fixed_rows(self) -> int | None:
        return next((shape[0] for shape in self._shapes.values() if shape and shape[0]), None)

    def _call(self, rows: list[Arrays], size: int) -> Call:
        examples = {
            key: np.concatenate([row[key] for row in rows]) if array.ndim else array
            for key, array in rows[0].items()
        }
        size = size if self._fixed_rows else len(rows)
        feeds = {}
        for key in self._shapes:
            feeds[key] = array = examples[key]
            if self._is_stacked(key, array):
                feeds[key] = array[0, ...]
            elif array.ndim and size > len(rows):
                feeds[key] = np.take(array, range(size), 0, mode="wrap")
        labels = examples.get(self._labels or _PAIRED_LABELS)
        return Call(checked_feeds(self._signature, feeds), examples, labels, len(rows), size)


def _batches(data: Data) -> Iterable[Any]:
    if isinstance(data, str | os.PathLike) and Path(data).suffix == ".npy":
        with explained(f"Cannot read {data}", "Save the examples with numpy.save."):
            return [np.load(data, mmap_mode="r")]
    if isinstance(data, str | os.PathLike):
        return [read_arrays(data, "data")]
    if isinstance(data, Mapping | np.ndarray | tuple):
        return [data]
    if hasattr(data, "cardinality") and data.cardinality() == _ENDLESS:
        raise InputError("The dataset repeats for ever. Give a part of it, with take(COUNT).")
    if not isinstance(data, Iterable):
        raise InputError("The data is no file, array or iterable. Give batches of examples.")
    return data


def _named(batch: Any) -> Arrays:
    labels: dict[str, Any] = {}
    if isinstance(batch, tuple) and len(batch) == 2:
        batch, labels = batch[0], {_PAIRED_LABELS: batch[1]}
    named = {**(batch if isinstance(batch, Mapping) else {UNNAMED: batch}), **labels}
    with explained("Cannot read a batch of the data", "Give dense arrays, by input name."):
        return {str(name): np.asarray(value) for name, value in named.items()}


def _length(arrays: Arrays) -> int:
    """A scalar serves every example."""
    lengths = {key: len(array) for key, array in arrays.items() if array.ndim}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{key} has {length}" for key, length in lengths.items())
        raise InputError(
            f"The data's arrays differ in length: {listed}. Give each one row for every example."
        )
    return next(iter(lengths.values()), 0)
