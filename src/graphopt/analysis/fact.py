"""What is known about one tensor without running the model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphopt.ir import Shape, Value, attrs, types
from graphopt.tfapi.lazy import Proto

SMALL = 64
"""Elements up to which a tensor's values are tracked through arithmetic."""


class Dim(NamedTuple):
    """The run-time size of an axis. Two equal Dims are the same number."""

    value: Value
    axis: int
    factors: tuple[int | Dim, ...] = ()
    """What it is the product of, where a Reshape has merged axes."""


Entry: TypeAlias = int | Dim | None
Factors: TypeAlias = tuple[int, Counter[Dim]]


def factored(sizes: Iterable[Entry]) -> Factors | None:
    """A product of sizes as a number and a bag of Dims, so that equal products compare equal."""
    number, symbols = 1, Counter[Dim]()
    for size in sizes:
        if size is None:
            return None
        for factor in size.factors if isinstance(size, Dim) and size.factors else [size]:
            if isinstance(factor, int):
                number *= factor
            else:
                symbols[factor] += 1
    return number, symbols


def quotient(top: Factors | None, bottom: Factors | None) -> Factors | None:
    """None unless the division is known to leave nothing over."""
    if top is None or bottom is None or not bottom[0] or top[0] % bottom[0] or bottom[1] - top[1]:
        return None
    return top[0] // bottom[0], top[1] - bottom[1]


def same_size(first: Entry, second: Entry) -> bool:
    """Whether the two are known to be equal."""
    return first is not None and (first == second or factored([first]) == factored([second]))


class Constant:
    """A known value. A stored one is decoded only when somebody looks."""

    def __init__(self, source: np.ndarray | Proto) -> None:
        self._source = source

    @cached_property
    def array(self) -> np.ndarray:
        source = self._source
        return source if isinstance(source, np.ndarray) else attrs.decode_tensor(source)

    @cached_property
    def size(self) -> int:
        if isinstance(self._source, np.ndarray):
            return int(self._source.size)
        return types.element_count(types.shape_from_proto(self._source.tensor_shape)) or 0

    @cached_property
    def _key(self) -> Hashable:
        if self.size > SMALL or self.array.dtype == object:
            return id(self._source)
        return self.array.dtype, self.array.shape, self.array.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@dataclass(frozen=True)
class Handle:
    """What a variable or a TensorList holds."""

    shape: Shape
    variable: str | None = None
    """The checkpoint key."""
    length: int | None = None
    is_unwritten: bool = False
    """A list that holds nothing yet, so that its first item decides the shape."""
    is_unsaved: bool = False
    """A resource that is surely none of the checkpoint's variables, such as an asset's path."""

    def join(self, other: Handle) -> Handle:
        if self.is_unwritten != other.is_unwritten:
            shape = other.shape if self.is_unwritten else self.shape
        else:
            shape = types.common_shape(self.shape, other.shape)
        return Handle(
            shape,
            self.variable if self.variable == other.variable else None,
            self.length if self.length == other.length else None,
            self.is_unwritten and other.is_unwritten,
            self.is_unsaved and other.is_unsaved,
        )


@dataclass(frozen=True)
class Fact:
    shape: Shape = None
    constant: Constant | None = None
    handle: Handle | None = None
    dims: tuple[Entry, ...] | None = None
    """`shape`, with a Dim for each unknown size that is known to equal another."""
    entries: tuple[Entry, ...] | None = None
    """The elements of a short integer vector or scalar, when only some are known."""

    @classmethod
    def of_array(cls, array: np.ndarray) -> Fact:
        return cls(array.shape, Constant(array))

    @classmethod
    def of_dims(cls, dims: tuple[Entry, ...] | None) -> Fact:
        if dims is None:
            return UNKNOWN
        shape = tuple(dim if isinstance(dim, int) else None for dim in dims)
        return cls(shape, dims=dims if None in shape else None)

    @classmethod
    def of_entries(cls, entries: tuple[Entry, ...], shape: tuple[int, ...], dtype: str) -> Fact:
        if all(isinstance(entry, int) for entry in entries):
            return cls.of_array(np.array(entries, np.int64).astype(dtype).reshape(shape))
        return cls(shape, entries=entries)

    @property
    def sizes(self) -> tuple[Entry, ...] | None:
        return self.dims or self.shape

    @property
    def small(self) -> np.ndarray | None:
        known = self.constant
        return known.array if known is not None and known.size <= SMALL else None

    @property
    def number(self) -> Any:
        """As a Python value. None unless it is known, and has one element."""
        return None if self.small is None or self.small.size != 1 else self.small.item()

    @property
    def scalar(self) -> Any:
        return None if self.small is None or self.small.ndim else self.number

    @property
    def integer(self) -> int | None:
        return self.scalar if type(self.scalar) is int else None

    @property
    def listed(self) -> list[Any] | None:
        """The elements of a small known tensor."""
        return None if self.small is None else self.small.ravel().tolist()

    @property
    def variable(self) -> str | None:
        """The checkpoint key behind a handle."""
        return self.handle.variable if self.handle else None

    @property
    def content_shape(self) -> Shape:
        """Of what a handle holds, or else of the tensor itself."""
        return self.handle.shape if self.handle else self.shape

    @property
    def elements(self) -> tuple[Entry, ...] | None:
        """As much as is known of each element of an integer vector or scalar."""
        count = types.element_count(self.shape)
        if count is None or count > SMALL or len(self.shape or ()) > 1:
            return None
        if (array := self.small) is not None:
            return tuple(array.ravel().tolist()) if array.dtype.kind == "i" else None
        return self.entries or (None,) * count

    def as_axis(self, rank: int) -> int | None:
        """The one axis that the value names, counted from the front."""
        axis = None if self.small is None or self.small.size != 1 else int(self.small.item())
        return axis % rank if axis is not None and -rank <= axis < rank else None

    def sized(self, size_of_axis: Callable[[int], int]) -> Fact:
        """With a number for each unknown size."""
        if not self.shape or None not in self.shape:
            return self
        return Fact(tuple(size_of_axis(a) if s is None else s for a, s in enumerate(self.shape)))

    def labelled(self, value: Value) -> Fact:
        """Name each nameless unknown size after `value`."""
        sizes = self.sizes
        if sizes is None or None not in sizes:
            return self
        dims = tuple(Dim(value, axis) if s is None else s for axis, s in enumerate(sizes))
        return Fact(self.shape, self.constant, self.handle, dims, self.entries)

    def detached(self) -> Fact:
        """Without Dims, which mean nothing in another graph or another iteration."""
        if self.dims is None and self.entries is None:
            return self
        entries = self.entries and tuple(e if isinstance(e, int) else None for e in self.entries)
        return replace(self, dims=None, entries=entries)

    def without_value(self) -> Fact:
        return Fact(self.shape, handle=self.handle, dims=self.dims)

    def join(self, other: Fact) -> Fact:
        """What holds whichever of the two it is."""
        if self == other:
            return self
        handle = self.handle.join(other.handle) if self.handle and other.handle else None
        return Fact(types.common_shape(self.shape, other.shape), handle=handle)


UNKNOWN = Fact()


def merged_shape(first: Shape, second: Shape) -> Shape:
    """Combine two true descriptions of one tensor; the first wins a contradiction."""
    if first is None or second is None:
        return second if first is None else first
    if not types.shapes_compatible(first, second):
        return first
    return tuple(b if a is None else a for a, b in zip(first, second, strict=True))
