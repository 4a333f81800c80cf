"""Crops, patches and colours."""

import math
from collections.abc import Callable

import numpy as np

from graphopt.ir import Node, Value
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.targets.lowering.formulas import clipped, count_to


@rule(Op("CropAndResize", Any("image"), Any("boxes"), Any("owners"), Any("size"), name="node"))
def crop_by_gathering(
    rw: Rewriter, node: Node, image: Value, boxes: Value, owners: Value, size: Value
) -> Value:
    """ONNX Runtime ignores the box along an axis on which the crop is as long as the image."""
    _, height, width, channels = (rw.cast(each, "int32") for each in rw.sizes(image))
    pixels = rw.reshape(rw.cast(image, "float32"), [-1, channels])
    top, left, bottom, right = rw.node("Split", rw.const(1), boxes, num_split=4).outputs
    counts = rw.node("Unpack", size, num=2).outputs
    rows, has_row = _places(rw, top, bottom, height, counts[0])
    columns, has_column = _places(rw, left, right, width, counts[1])
    rows, has_row = (rw.op("ExpandDims", value, 2) for value in (rows, has_row))
    columns, has_column = (rw.op("ExpandDims", value, 1) for value in (columns, has_column))
    first_row = rw.op("Mul", rw.reshape(owners, [-1, 1, 1]), height)

    def at(row: Value, column: Value) -> Value:
        start = rw.op("Mul", rw.op("AddV2", first_row, rw.cast(row, "int32")), width)
        return rw.op("GatherV2", pixels, rw.op("AddV2", start, rw.cast(column, "int32")), 0)

    def sampled(places: Value, read: Callable[[Value], Value]) -> Value:
        if node.attr("method") == "nearest":
            return read(rw.op("Floor", rw.op("AddV2", places, 0.5)))
        before = rw.op("Floor", places)
        low, high = read(before), read(rw.op("Ceil", places))
        share = rw.op("ExpandDims", rw.op("Sub", places, before), 3)
        return rw.op("AddV2", low, rw.op("Mul", rw.op("Sub", high, low), share))

    crops = sampled(rows, lambda row: sampled(columns, lambda column: at(row, column)))
    is_inside = rw.op("ExpandDims", rw.op("LogicalAnd", has_row, has_column), 3)
    return rw.op("SelectV2", is_inside, crops, node.attr("extrapolation_value"))


def _places(
    rw: Rewriter, start: Value, end: Value, length: Value, count: Value
) -> tuple[Value, Value]:
    """Where each box samples an axis, kept within the image, and whether it lay there."""
    last, gaps = (rw.cast(rw.op("Sub", each, 1), "float32") for each in (length, count))
    step = rw.op("RealDiv", rw.op("Mul", rw.op("Sub", end, start), last), rw.op("Maximum", gaps, 1))
    first = rw.op(
        "SelectV2", rw.op("Greater", gaps, 0), start, rw.op("Mul", rw.op("AddV2", start, end), 0.5)
    )
    offsets = rw.op("Mul", rw.cast(count_to(rw, count), "float32"), step)
    places = rw.op("AddV2", rw.op("Mul", first, last), offsets)
    inside = clipped(rw, places, 0, last)
    return inside, rw.op("Equal", inside, places)


@rule(Op("ExtractImagePatches", Any("x"), name="node"))
def patches_by_convolving(rw: Rewriter, node: Node, x: Value) -> Value | None:
    """tf2onnx needs the size of the image."""
    if all((rw.shape(x) or (None,) * 4)[1:]):
        return None
    shape = (*node.attr("ksizes")[1:3], rw.static_dim(x, 3), -1)
    kernel = rw.const(np.eye(math.prod(shape[:3]), dtype=np.float32).reshape(shape))
    geometry = {"dilations": node.attr("rates"), **node.pick("strides", "padding")}
    return rw.cast(rw.op("Conv2D", rw.cast(x, "float32"), kernel, **geometry), x.dtype or "")


@rule(Op("AdjustSaturation", Any("x"), Any("factor")))
def saturate_in_place(rw: Rewriter, x: Value, factor: Value) -> Value:
    """Each colour's distance from the brightest grows alike. tf2onnx mixes the colours up."""
    factor = rw.cast(factor, x.dtype or "")
    high, low = (rw.op(op, x, rw.const(-1), keep_dims=True) for op in ("Max", "Min"))
    spread = rw.op("Sub", high, low)
    growth = rw.op("DivNoNan", clipped(rw, rw.op("Mul", spread, factor), 0, high), spread)
    return rw.op("Sub", high, rw.op("Mul", rw.op("Sub", high, x), growth))
