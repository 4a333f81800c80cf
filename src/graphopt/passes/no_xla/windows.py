"""XLA's padding and reductions."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from graphopt.ir import Node, Value, types
from graphopt.passes.no_xla.indexing import integers
from graphopt.passes.no_xla.scalars import function_named, plain_op
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import combine, sliced

_REDUCTIONS = {
    "AddV2": "Sum",
    "Mul": "Prod",
    "Maximum": "Max",
    "Minimum": "Min",
    "LogicalAnd": "All",
    "LogicalOr": "Any",
}
_MAX_SLICES = 256


@rule(Op("XlaPad", Any("x"), Any("filler"), Any("low"), Any("high"), Any("between")))
def lower_pad(
    rw: Rewriter, x: Value, filler: Value, low: Value, high: Value, between: Value
) -> Value:
    x = spread(rw, x, [count + 1 for count in integers(rw, between)], filler)
    return padded(rw, x, integers(rw, low), integers(rw, high), filler)


@rule(Op("XlaReduce", Any("x"), Any("initial"), name="node"), checked=False)
def lower_reduce(rw: Rewriter, node: Node, x: Value, initial: Value) -> Value:
    op = _combiner(rw, node.attr("reducer"), initial)
    return rw.op(_REDUCTIONS[op], x, rw.const(node.attr("dimensions_to_reduce")))


@rule(Op("XlaReduceWindow", Any("x"), Any("initial"), name="node"), checked=False)
def lower_reduce_window(rw: Rewriter, node: Node, x: Value, initial: Value) -> Value:
    op = _combiner(rw, node.attr("computation"), initial)
    window, strides, x_gaps, gaps, pads = (integers(rw, value) for value in node.inputs[2:])
    x = padded(rw, spread(rw, x, x_gaps, initial), pads[::2], pads[1::2], initial)
    is_pooling = len(window) == 4 and {*window[::3], *strides[::3], *gaps} == {1}
    if is_pooling and x.dtype == "float32" and op == "AddV2":
        mean = rw.op("AvgPool", x, ksize=window, strides=strides, padding="VALID")
        return rw.op("Mul", mean, rw.const(float(math.prod(window))))
    # For a window that holds only padding, MaxPool gives the lowest number and not -inf.
    sees_data = {*x_gaps} == {1} and all(pad < window[i // 2] for i, pad in enumerate(pads))
    if is_pooling and sees_data and x.dtype == "float32" and op == "Maximum":
        return rw.op("MaxPool", x, ksize=window, strides=strides, padding="VALID")
    rw.require(sum(window) <= _MAX_SLICES, f"the window is wider than {_MAX_SLICES} elements")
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
    is_plain = op in _REDUCTIONS and sorted(operands) == [0, 1]
    rw.require(is_plain, "the reduction is not a plain sum, product, maximum or minimum")
    known = rw.constant(initial)
    is_neutral = known is not None and _is_neutral(op, known, initial.dtype or "")
    rw.require(is_neutral, "the reduction does not start from its neutral value")
    return op


def _is_neutral(op: str, initial: np.ndarray, dtype: str) -> bool:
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


def padded(rw: Rewriter, x: Value, low: Sequence[int], high: Sequence[int], filler: Value) -> Value:
    """A negative amount cuts."""
    amounts = np.array([low, high], np.int32).T
    if (amounts > 0).any():
        known = rw.constant(filler)
        pads = rw.const(amounts.clip(min=0))
        is_zero = known is not None and not known.any()
        x = rw.op("Pad", x, pads) if is_zero else rw.op("PadV2", x, pads, filler)
    for axis, (front, back) in enumerate((-amounts).clip(min=0).tolist()):
        if front or back:
            x = sliced(rw, x, axis, front, -back)
    return x


RULES = [lower_pad, lower_reduce, lower_reduce_window]
