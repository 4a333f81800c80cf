"""Tensors whose broadcasts, transposes and axes of one element cost no op until one needs them."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from graphopt.analysis.fact import merged_shape
from graphopt.ir import Value, types
from graphopt.passes.no_xla.stablehlo.sizes import Amount
from graphopt.passes.no_xla.stablehlo.writer import Writer
from graphopt.rewriting.building import transposed

Layout: TypeAlias = Sequence[int | None]
"""For each axis of a Value, that of the tensor. None is an axis of one element."""

# TensorFlow's kernels broadcast over no more.
_MAX_RUNS = 5


@dataclass(frozen=True, eq=False)
class Tensor:
    """It repeats its value along each axis that the layout leaves out."""

    dtype: str
    sizes: tuple[Amount, ...]
    value: Value | None
    layout: tuple[int | None, ...] = ()
    entries: np.ndarray | None = None
    """Amounts, in place of a value."""

    @classmethod
    def of_entries(cls, entries: np.ndarray, dtype: str) -> "Tensor":
        return cls(dtype, entries.shape, None, entries=entries)

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def held(self) -> list[int]:
        """The axes that the value has, in its order."""
        return [axis for axis in self.layout if axis is not None]

    @property
    def order(self) -> list[int]:
        """All axes, in an order that needs no transpose."""
        own = iter(self.held)
        return [next(own) if axis in self.layout else axis for axis in range(self.rank)]

    def moved(self, places: Sequence[int | None], sizes: Sequence[Amount]) -> "Tensor":
        """With each axis in another place. It must have a value."""
        layout = (None if axis is None else places[axis] for axis in self.layout)
        return Tensor(self.dtype, tuple(sizes), self.value, tuple(layout))


class TensorWriter(Writer):
    def tensor(
        self, value: Value, layout: Layout | None = None, sizes: Sequence[Amount] | None = None
    ) -> Tensor:
        """By default, the tensor is the value as it stands."""
        layout = (
            range(self.rank(value) if sizes is None else len(sizes)) if layout is None else layout
        )
        if sizes is None:
            found = dict(zip(layout, self.amounts(value), strict=True))
            sizes = [found[axis] for axis in range(len(found.keys() - {None}))]
        sizes = tuple(map(self.algebra.plainest, sizes))
        axes = tuple(None if axis is None or sizes[axis] == 1 else axis for axis in layout)
        return Tensor(value.dtype or "invalid", sizes, value, axes)

    def stored(self, x: Tensor) -> Tensor:
        """With a value."""
        if x.entries is None:
            return x
        if all(isinstance(entry, int) for entry in x.entries.flat):
            return self.tensor(self.const(x.entries, x.dtype), sizes=x.sizes)
        parts = [self.scalar(entry, x.dtype) for entry in x.entries.flat]
        if len(parts) == 1:
            return Tensor(x.dtype, x.sizes, parts[0])
        value = self.op("Pack", parts)
        return self.tensor(
            value if x.rank == 1 else self.reshape(value, x.entries.shape), sizes=x.sizes
        )

    def full(self, x: Tensor, layout: Layout | None = None) -> Value:
        """With all its elements. The layout may leave out only axes of one element."""
        x, layout = self.stored(x), range(x.rank) if layout is None else layout
        assert x.value is not None
        is_foreign = x.value.node.graph is not self.graph and not any(map(self.owns, x.sizes))
        if isinstance(self.outer, TensorWriter) and is_foreign:
            return self.outer.full(x, layout)
        sizes = [1 if axis is None else x.sizes[axis] for axis in layout]
        if all(axis in x.layout or x.sizes[axis] == 1 for axis in range(x.rank)):
            value = self._arranged(x, layout)
        elif x.held:
            value = self._repeated(x, layout)
        else:
            value = self.op("Fill", self.vector(list(map(self.size, sizes))), self._arranged(x, ()))
        if sizes and self.shape(value) is not None:
            for found, size in zip(self.amounts(value), sizes, strict=True):
                self.algebra.unite(size, found)
        return value

    def _repeated(self, x: Tensor, layout: Layout) -> Value:
        value, held = self._arranged(x, layout), set(x.held)
        missing = [axis for axis in layout if axis is not None and axis not in held]
        for axes in [missing] if _runs([x], layout) <= _MAX_RUNS else [[a] for a in missing]:
            held.update(axes)
            sizes = [1 if a is None or a not in held else self.size(x.sizes[a]) for a in layout]
            value = self.op("BroadcastTo", value, self.vector(sizes))
        return value

    def cast_to(self, dtype: str, x: Tensor) -> Tensor:
        return self.mapped(lambda value: self.cast(value, dtype), x)

    def solid(self, x: Tensor, axes: Collection[int]) -> Tensor:
        """With a value that does not repeat along these axes."""
        x = self.stored(x)
        if all(axis in x.layout or x.sizes[axis] == 1 for axis in axes):
            return x
        return self.tensor(self.full(x, x.order), x.order, x.sizes)

    def mapped(self, compute: Callable[..., Value], *operands: Tensor) -> Tensor:
        """Elementwise. The operands have one shape, or are scalars."""
        stored = [self.stored(x) for x in operands]
        sizes = max((x.sizes for x in stored), key=len)
        for x in stored:
            for own, common in zip(x.sizes, sizes, strict=False):
                self.algebra.unite(common, own)
        lead = max(stored, key=lambda x: (len(x.held), len(x.layout)))
        held, layout = {axis for x in stored for axis in x.held}, list(lead.layout)
        if not held.issubset(layout):
            layout = [axis if axis in held else None for axis in range(len(sizes))]
            longest = max(len(x.layout) for x in stored)
            del layout[: max(min(_leading(layout), len(layout) - longest), 0)]
        if _runs(stored, layout) > _MAX_RUNS:
            return self.mapped(compute, *(self.solid(x, range(x.rank)) for x in stored))
        values = [self._arranged(x, layout, may_be_short=x is not lead) for x in stored]
        return self.tensor(compute(*values), layout, sizes)

    def _arranged(self, x: Tensor, layout: Layout, may_be_short: bool = False) -> Value:
        """It has one element where the tensor repeats. Broadcasting adds leading axes itself."""
        value, own = x.value, list(x.layout)
        assert value is not None
        if isinstance(self.outer, TensorWriter) and value.node.graph is not self.graph:
            return self.outer._arranged(x, layout, may_be_short)
        wanted = [axis if axis in own else None for axis in layout]
        if may_be_short:
            del wanted[: max(_leading(wanted) - _leading(own), 0)]
        keeps_order = [axis for axis in wanted if axis is not None] == x.held
        before, after = _labelled(own, keeps_order), _labelled(wanted, keeps_order)
        if gone := [index for index, label in enumerate(before) if label not in after]:
            value = self.op("Squeeze", value, squeeze_dims=gone)
        kept = [label for label in after if label in before]
        before = [label for label in before if label in after]
        value = transposed(self, value, [before.index(label) for label in kept])
        for index in (index for index, label in enumerate(after) if label not in kept):
            value = self.op("ExpandDims", value, index)
        return value

    def declared(self, value: Value, shape: Sequence[int | None], checks: bool = False) -> Value:
        """So that later passes and converters know of it what the module's types say."""
        known, wanted = self.shape(value), tuple(shape)
        mismatch = f"it takes {types.format_shape(wanted)}, and gets {types.format_shape(known)}"
        self.require(types.shapes_compatible(known, wanted), mismatch)
        if merged_shape(known, wanted) == known:
            return value
        if checks:
            return self.op("EnsureShape", value, shape=wanted)
        sizes = [self.size_of(value, axis) if n is None else n for axis, n in enumerate(wanted)]
        return self.reshape(value, sizes)


def _runs(operands: Sequence[Tensor], layout: Layout) -> int:
    """Neighbouring axes that the same operands have count as one."""
    holders = (tuple(axis in x.layout for x in operands) for axis in layout if axis is not None)
    return len(list(itertools.groupby(holders)))


def _leading(layout: Layout) -> int:
    return next((index for index, axis in enumerate(layout) if axis is not None), len(layout))


def _labelled(layout: Layout, by_neighbour: bool) -> list[tuple[int | None, int]]:
    """An axis of one element is numbered from the back, within its gap if `by_neighbour`."""
    labels: list[tuple[int | None, int]] = []
    neighbour, count = None, 0
    for axis in reversed(layout):
        if axis is None:
            count += 1
        elif by_neighbour:
            neighbour, count = axis, 0
        labels.append((neighbour, count) if axis is None else (axis, 0))
    return labels[::-1]
