"""XLA's padding and reductions."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.convolution import ConvLayout
from graphopt.ir import Node, Shape, Value, types
from graphopt.passes.no_xla.indexing import integers
from graphopt.passes.no_xla.scalars import function_named, plain_op
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import Size, combine, sliced

REDUCTIONS = {
    "AddV2": "Sum",
    "Mul": "Prod",
    "Maximum": "Max",
    "Minimum": "Min",
    "LogicalAnd": "All",
    "LogicalOr": "Any",
}
MAX_SLICES = 256
NOT_PLAIN = "the reduction is not a plain sum, product, maximum or minimum"
NOT_NEUTRAL = "the reduction does not start from its neutral value"

T = TypeVar("T")


class Sliding(NamedTuple):
    """How a window moves over each axis."""

    strides: Sequence[int]
    low: Sequence[Size]
    high: Sequence[Size]
    x_gaps: Sequence[int]
    gaps: Sequence[int]
    """Between the window's own elements."""

    def along(self, axes: Sequence[int | None]) -> "Sliding":
        """None is an axis on which it stands still."""

        def chosen(values: Sequence[T], idle: int) -> list[T | int]:
            return [idle if axis is None else values[axis] for axis in axes]

        low, high = chosen(self.low, 0), chosen(self.high, 0)
        return Sliding(
            chosen(self.strides, 1), low, high, chosen(self.x_gaps, 1), chosen(self.gaps, 1)
        )

    def is_same(self, shape: Shape, window: Sequence[int | None]) -> bool:
        """Whether it pads, and does so as TensorFlow's SAME."""
        if shape is None or not any([*self.low, *self.high]):
            return False
        return all(
            extent
            and ConvLayout(True, (stride, 1), (gap, 1), "SAME", ((0, 0), (0, 0))).pads(
                0, extent, size
            )
            == (low, high)
            for size, extent, stride, low, high, _, gap in zip(shape, window, *self, strict=True)
        )


@rule(Op("XlaPad", Any("x"), Any("filler"), Any("low"), Any("high"), Any("between")))
def lower_pad(
    rw: Rewriter, x: Value, filler: Value, low: Value, high: Value, between: Value
) -> Value:
    x = spread(rw, x, [count + 1 for count in integers(rw, between)], filler)
    return padded(rw, x, integers(rw, low), integers(rw, high), filler)


@rule(Op("XlaReduce", Any("x"), Any("initial"), name="node"), checked=False)
def lower_reduce(rw: Rewriter, node: Node, x: Value, initial: Value) -> Value:
    op = _combiner(rw, node.attr("reducer"), initial)
    return rw.op(REDUCTIONS[op], x, rw.const(node.attr("dimensions_to_reduce")))


@rule(Op("XlaReduceWindow", Any("x"), Any("initial"), name="node"), checked=False)
def lower_reduce_window(rw: Rewriter, node: Node, x: Value, initial: Value) -> Value:
    op = _combiner(rw, node.attr("computation"), initial)
    window, strides, x_gaps, gaps, pads = (integers(rw, value) for value in node.inputs[2:])
    sliding = Sliding(strides, pads[::2], pads[1::2], x_gaps, gaps)
    is_averaged = all(reader.op in op_kinds.DIVISIONS for reader in node.output().readers)
    return pooled(rw, x, initial, op, window, sliding, is_averaged)


def pooled(
    rw: Rewriter,
    x: Value,
    initial: Value,
    op: str,
    window: Sequence[int],
    sliding: Sliding,
    is_averaged: bool,
) -> Value:
    """`initial` is the neutral value of `op`. A sum that is not averaged may be an exact count."""
    strides, low, high, x_gaps, gaps = sliding
    is_pooling = len(window) == 4 and {*window[::3], *strides[::3], *gaps} == {1}
    is_pooling = is_pooling and x.dtype == "float32"
    # For a window that holds only padding, MaxPool gives the lowest number and not -inf.
    sees_data = {*x_gaps} == {1} and not any(
        isinstance(pad, int) and pad >= extent
        for pad, extent in zip([*low, *high], [*window] * 2, strict=True)
    )
    is_max_pool = is_pooling and sees_data and op == "Maximum"
    if is_max_pool and sliding.is_same(rw.shape(x), window):
        return rw.op("MaxPool", x, ksize=window, strides=strides, padding="SAME")
    x = padded(rw, spread(rw, x, x_gaps, initial), low, high, initial)
    if is_max_pool:
        return rw.op("MaxPool", x, ksize=window, strides=strides, padding="VALID")
    if is_pooling and op == "AddV2" and (is_averaged or sum(window) > MAX_SLICES):
        mean = rw.op("AvgPool", x, ksize=window, strides=strides, padding="VALID")
        return rw.op("Mul", mean, rw.const(float(math.prod(window))))
    rw.require(sum(window) <= MAX_SLICES, f"the window is wider than {MAX_SLICES} elements")
    # The ops are associative, so the window can be reduced one axis at a time.
    for axis, (extent, stride, gap) in enumerate(zip(window, strides, gaps, strict=True)):
        if (extent, stride) != (1, 1):
            parts = [
                sliced(rw, x, axis, index * gap, (index + 1 - extent) * gap, stride)
                for index in range(extent)
            ]
            x = reduce(lambda first, second: rw.op(op, first, second), parts)
    return x


def _combiner(rw: Rewriter, name: str, initial: Value) -> str:
    """The one op that the function applies to its two arguments."""
    op, operands = plain_op(function_named(rw, name))
    is_plain = op in REDUCTIONS and sorted(operands) == [0, 1]
    rw.require(is_plain, NOT_PLAIN)
    rw.require(is_neutral(rw, op, initial), NOT_NEUTRAL)
    return op


def is_neutral(rw: Rewriter, op: str, start: Value) -> bool:
    initial, dtype = rw.constant(start), start.dtype
    if initial is None:
        return False
    if op not in ("Maximum", "Minimum"):
        return bool(initial == (op in ("Mul", "LogicalAnd")))
    if dtype in ("bfloat16", "bool"):
        return float(initial) == (-math.inf if op == "Maximum" else math.inf)
    limits = np.finfo(initial.dtype) if dtype in types.FLOATS else np.iinfo(initial.dtype)
    return bool(initial <= limits.min if op == "Maximum" else initial >= limits.max)


def spread(rw: Rewriter, x: Value, steps: Sequence[int], filler: Value) -> Value:
    """Put `step - 1` fillers between neighbours along each axis."""
    for axis, step in enumerate(steps):
        if step == 1:
            continue
        sizes = rw.sizes(x)
        sizes[axis] = combine(rw, "Mul", sizes[axis], step)
        after = [(step - 1) * (index == axis + 1) for index in range(len(sizes) + 1)]
        apart = rw.op("ExpandDims", x, axis + 1)
        x = rw.reshape(padded(rw, apart, [0] * len(after), after, filler), sizes)
        x = sliced(rw, x, axis, 0, 1 - step)
    return x


def padded(
    rw: Rewriter, x: Value, low: Sequence[Size], high: Sequence[Size], filler: Value
) -> Value:
    """A negative amount cuts."""
    if any(isinstance(amount, Value) for amount in (*low, *high)):
        return _padded_at_run_time(rw, x, low, high, filler)
    amounts = np.array([low, high], np.int32).T
    if (amounts > 0).any():
        x = _extended(rw, x, rw.const(amounts.clip(min=0)), filler)
    for axis, (front, back) in enumerate((-amounts).clip(min=0).tolist()):
        if front or back:
            x = sliced(rw, x, axis, front, -back)
    return x


def _padded_at_run_time(
    rw: Rewriter, x: Value, low: Sequence[Size], high: Sequence[Size], filler: Value
) -> Value:
    sizes = rw.vector(
        [
            size if (front, back) == (0, 0) else combine(rw, "AddV2", size, extra)
            for size, front, back in zip(rw.sizes(x), low, high, strict=True)
            for extra in [combine(rw, "AddV2", front, back)]
        ]
    )
    fronts = rw.vector(low)
    pads = rw.op("Maximum", rw.op("Pack", [fronts, rw.vector(high)], axis=1), 0)
    cuts = rw.op("Maximum", rw.op("Neg", fronts), 0)
    # The Reshape tells later passes and converters the sizes that have stayed.
    return rw.op("Reshape", rw.op("Slice", _extended(rw, x, pads, filler), cuts, sizes), sizes)


def _extended(rw: Rewriter, x: Value, pads: Value, filler: Value) -> Value:
    known = rw.constant(filler)
    is_zero = known is not None and not known.any()
    return rw.op("Pad", x, pads) if is_zero else rw.op("PadV2", x, pads, filler)


RULES = [lower_pad, lower_reduce, lower_reduce_window]
