"""Slices, splits and masks, at the bounds where converters differ from TensorFlow."""

import numpy as np

from graphopt.analysis.subscripts import slice_subscripts
from graphopt.ir import Node, Value, types
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.targets.lowering.formulas import count_to, may_be_negative

_BEFORE_THE_START = -(2**30)


@rule(Op("Slice", Any("x"), Any("begin"), Any("size"), name="node"))
def size_slice_to_the_end(
    rw: Rewriter, node: Node, x: Value, begin: Value, size: Value
) -> Value | None:
    """tf2onnx adds the largest integer to a computed start, which overflows."""
    is_constant = rw.constant(begin) is not None and rw.constant(size) is not None
    if is_constant or not may_be_negative(rw, size):
        return None
    rest = rw.op("Sub", rw.op("Shape", x, out_type=begin.dtype), begin)
    return rw.like(node, [x, begin, rw.op("SelectV2", rw.op("Less", size, 0), rest, size)]).output()


@rule(Op("StridedSlice", Any("x"), name="node"))
def slice_backwards_by_reversing(rw: Rewriter, node: Node, x: Value) -> Value | None:
    """ONNX moves a start before the first element onto it, where TensorFlow takes nothing."""
    begin, end, strides = node.inputs[1:]
    steps, skipped = rw.constant(strides), node.attr("begin_mask") | node.attr("shrink_axis_mask")
    if steps is None or node.attr("new_axis_mask") or node.attr("ellipsis_mask"):
        return None
    axes = [axis for axis, step in enumerate(steps) if step < 0 and not skipped >> axis & 1]
    if not axes:
        return None
    flips = np.isin(range(len(steps)), axes)
    begin, end = (rw.op("Sub", rw.op("Mul", v, 1 - 2 * flips), flips) for v in (begin, end))
    flipped = rw.op("ReverseV2", x, rw.const(axes))
    return rw.like(node, [flipped, begin, end, rw.op("Mul", strides, 1 - 2 * flips)]).output()


@rule(Op("StridedSlice", Any("x"), name="node"))
def slice_nothing(rw: Rewriter, node: Node, x: Value) -> Value | None:
    """On an axis of unknown size, the TFLite converter reads `x[:0]` as all of `x`."""
    begin, end, strides = node.inputs[1:]
    ends, steps = rw.constant(end), rw.constant(strides)
    items = slice_subscripts(node, [rw.fact(value) for value in node.inputs]) or []
    if ends is None or steps is None or not any(i.cut and i.cut.stop == 0 for i in items):
        return None
    is_index = node.attr("shrink_axis_mask") >> np.arange(len(ends)) & 1
    ends = np.where((ends == 0) & (steps > 0) & (is_index == 0), _BEFORE_THE_START, ends)
    return rw.like(node, [x, begin, rw.const(ends, end.dtype), strides]).output()


@rule(Op("SplitV", Any("x"), Any("sizes"), Any("axis"), name="node"))
def size_the_open_piece(
    rw: Rewriter, node: Node, x: Value, sizes: Value, axis: Value
) -> list[Value] | None:
    if not may_be_negative(rw, sizes):
        return None
    known, shape = rw.constant(axis), rw.shape(x)
    if known is not None and shape and shape[known.item()] and rw.constant(sizes) is not None:
        return None
    lengths = rw.op("Shape", x, out_type=sizes.dtype)
    whole = rw.op("GatherV2", lengths, rw.op("FloorMod", axis, rw.op("Size", lengths)), 0)
    rest = rw.op("Sub", whole, rw.op("Sum", rw.op("Maximum", sizes, 0), 0))
    return rw.like(node, [x, rw.op("SelectV2", rw.op("Less", sizes, 0), rest, sizes), axis]).outputs


@rule(Op("OneHot", Any("indices"), Any("depth"), Any("on"), Any("off"), name="node"))
def one_hot_by_comparing(
    rw: Rewriter, node: Node, indices: Value, depth: Value, on: Value, off: Value
) -> Value:
    """ONNX counts a negative index from the end, where TensorFlow sets nothing."""
    axis = node.attr("axis")
    indices = indices if indices.dtype in types.INDEX_TYPES else rw.cast(indices, "int32")
    classes = rw.cast(count_to(rw, depth), indices.dtype or "")
    if axis != -1:
        classes = rw.reshape(classes, [-1] + [1] * (rw.rank(indices) - axis))
    is_hot = rw.op("Equal", rw.op("ExpandDims", indices, axis), classes)
    if rw.constant(on) == 1 and rw.constant(off) == 0:
        return rw.cast(is_hot, on.dtype or "")
    return rw.op("SelectV2", is_hot, on, off)


@rule(Op("MatrixBandPart", Any("x"), name="node"))
def band_by_selecting(rw: Rewriter, node: Node, x: Value) -> Value | None:
    """tf2onnx multiplies by a mask, which turns an infinity outside the band into NaN."""
    filler = rw.constant(x.node.inputs[1]) if x.node.op == "Fill" else None
    if x.dtype not in types.FLOATS or x.node.op == "OnesLike":
        return None
    if filler is not None and np.isfinite(filler):
        return None
    band = rw.like(node, [rw.op("OnesLike", x), *node.inputs[1:]]).output()
    return rw.op("SelectV2", rw.op("Greater", band, 0), x, 0)
