"""Resizing as weighted sums of gathered rows and columns, at the places that TensorFlow samples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphopt.ir import Node, Value
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import polynomial
from graphopt.targets.lowering.formulas import clipped, count_to

_CUBIC_TABLE_SIZE = 1024


class ResizedAxis(NamedTuple):
    """The height or the width of a resize, in float32."""

    last: Value
    """The index of the last input pixel."""
    scale: Value
    """Input pixels for each output pixel."""
    outputs: Value
    """The column 0, 1, 2, ..., with a row for each output pixel."""
    is_centred: bool


Taps = Callable[[Rewriter, ResizedAxis], tuple[Value, Value]]
"""For each output pixel, a row of the input pixels that it reads, and a row of their weights."""


@rule(Op("ResizeArea", name="node"))
def resize_by_area(rw: Rewriter, node: Node) -> Value:
    return _resampled(rw, node, _area_taps)


@rule(Op("ResizeBicubic", name="node"))
def resize_by_cubics(rw: Rewriter, node: Node) -> Value:
    return _resampled(rw, node, _cubic_taps)


@rule(Op("ResizeBilinear", Any("x"), Any("size"), name="node"))
def resize_as_floats(rw: Rewriter, node: Node, x: Value, size: Value) -> Value | None:
    """The result is float32, whatever the image is."""
    if x.dtype == "float32":
        return None
    return rw.like(node, [rw.cast(x, "float32"), size], T="float32").output()


@rule(Op("ResizeBilinear", Any("x"), Any("size"), name="node"))
def resize_where_the_scale_rounds_down(
    rw: Rewriter, node: Node, x: Value, size: Value
) -> Value | None:
    """For fixed sizes tf2onnx stores only their ratio, which may then give a pixel too few."""
    old, new = (rw.shape(x) or (None,) * 4)[1:3], rw.constant(size)
    if new is None or not all(old):
        return None
    sizes = np.array(old, np.float32)
    is_right = (np.floor((new / sizes).astype(np.float32) * sizes) == new).all()
    return None if is_right else _resampled(rw, node, _linear_taps)


@rule(Op("ResizeNearestNeighbor", Any("x"), Any("size"), name="node"))
def resize_by_gathering(rw: Rewriter, node: Node, x: Value, size: Value) -> Value | None:
    """ONNX Runtime rounds otherwise, and picks the neighbour of a place between two pixels."""
    if x.dtype == "float32" and not node.attr("align_corners") and _repeats_pixels(rw, x, size):
        return None
    for index in (1, 2):
        axis = _axis(rw, node, index)
        places = rw.op("Mul", rw.op("AddV2", axis.outputs, 0.5 * axis.is_centred), axis.scale)
        nearest = rw.op(
            "Floor", rw.op("AddV2", places, 0.5) if node.attr("align_corners") else places
        )
        x = rw.op("GatherV2", x, rw.reshape(_indices(rw, nearest, axis.last), [-1]), index)
    return x


def _repeats_pixels(rw: Rewriter, x: Value, size: Value) -> bool:
    """Whether it enlarges by small whole factors, as upsampling layers do."""
    old, new = (rw.fact(x).sizes or (None,) * 4)[1:3], rw.constant(size)
    factors = None
    if new is not None and all(isinstance(each, int) and each for each in old):
        factors = new / np.array(old)
    elif size.node.op in ("Mul", "Pack") and None not in old:
        products = [size.node] if size.node.op == "Mul" else [v.node for v in size.node.inputs]
        pairs = [node.inputs for node in products if node.op == "Mul"]
        known = [rw.constant(factor) for _, factor in pairs]
        scaled = tuple(e for sizes, _ in pairs for e in rw.fact(sizes).elements or ())
        if scaled == old and all(factor is not None for factor in known):
            factors = np.array(known)
    return factors is not None and bool(np.isin(factors, range(1, 33)).all())


def _resampled(rw: Rewriter, node: Node, taps: Taps) -> Value:
    x = rw.cast(node.inputs[0], "float32")
    for index in (1, 2):
        axis = _axis(rw, node, index)
        pixels, weights = taps(rw, axis)
        x = weighted(rw, x, index, _indices(rw, pixels, axis.last), weights)
    return x


def weighted(rw: Rewriter, x: Value, axis: int, pixels: Value, weights: Value) -> Value:
    """Along one axis of an image. Each output pixel has a row of `pixels`, and one of `weights`."""
    for _ in range(3 - axis):
        weights = rw.op("ExpandDims", weights, -1)
    return rw.op("Sum", rw.op("Mul", rw.op("GatherV2", x, pixels, axis), weights), axis + 1)


def _axis(rw: Rewriter, node: Node, index: int) -> ResizedAxis:
    x, size = node.inputs
    count = rw.op("GatherV2", size, index - 1, 0)
    length = rw.sizes(x)[index] if rw.shape(x) else rw.size_of(x, index)
    old, new = rw.cast(length, "float32"), rw.cast(count, "float32")
    last = rw.op("Sub", old, 1)
    if node.attr("align_corners"):
        corner = rw.cast(rw.op("Greater", rw.op("Minimum", old, new), 1), "float32")
        old, new = rw.op("Sub", old, corner), rw.op("Sub", new, corner)
    outputs = rw.op("ExpandDims", rw.cast(count_to(rw, count), "float32"), 1)
    return ResizedAxis(
        last, rw.op("RealDiv", old, new), outputs, bool(node.attr("half_pixel_centers"))
    )


def _indices(rw: Rewriter, pixels: Value, last: Value) -> Value:
    return rw.cast(clipped(rw, pixels, 0, last), "int32")


def _area_taps(rw: Rewriter, axis: ResizedAxis) -> tuple[Value, Value]:
    start, end = (rw.op("Mul", rw.op("AddV2", axis.outputs, side), axis.scale) for side in (0, 1))
    first, stop = rw.op("Floor", start), rw.op("Ceil", end)
    most = rw.cast(rw.op("Max", rw.op("Sub", stop, first), rw.const([0, 1])), "int32")
    pixels = rw.op("AddV2", first, rw.cast(count_to(rw, most), "float32"))
    overlap = rw.op(
        "Sub", rw.op("Minimum", rw.op("AddV2", pixels, 1), end), rw.op("Maximum", pixels, start)
    )
    # A spare tap reads a pixel of its own area, so that a NaN outside stays there.
    pixels = rw.op("Minimum", pixels, rw.op("Sub", stop, 1))
    return pixels, rw.op("RealDiv", rw.op("Maximum", overlap, 0), axis.scale)


def _linear_taps(rw: Rewriter, axis: ResizedAxis) -> tuple[Value, Value]:
    (before, beyond), offsets = _sampled(rw, axis), np.arange(2)
    return rw.op("AddV2", before, offsets), rw.op(
        "Sub", 1, rw.op("Abs", rw.op("Sub", beyond, offsets))
    )


def _cubic_taps(rw: Rewriter, axis: ResizedAxis) -> tuple[Value, Value]:
    """Keys' kernel, from a table. With centred pixels, taps outside the image count for nothing."""
    (before, beyond), offsets = _sampled(rw, axis), np.arange(-1, 3)
    beyond = rw.op(
        "Mul", rw.op("Round", rw.op("Mul", beyond, _CUBIC_TABLE_SIZE)), 1 / _CUBIC_TABLE_SIZE
    )
    pixels, distance = rw.op("AddV2", before, offsets), rw.op("Abs", rw.op("Sub", beyond, offsets))
    a = -0.5 if axis.is_centred else -0.75
    near, far = (a + 2, -a - 3, 0, 1), (a, -5 * a, 8 * a, -4 * a)
    weights = polynomial(rw, distance, list(np.array([far, near, near, far], np.float32).T))
    if axis.is_centred:
        weights = rw.op(
            "SelectV2", rw.op("Equal", pixels, clipped(rw, pixels, 0, axis.last)), weights, 0
        )
        weights = rw.op("RealDiv", weights, rw.op("Sum", weights, rw.const(1), keep_dims=True))
    return pixels, weights


def _sampled(rw: Rewriter, axis: ResizedAxis) -> tuple[Value, Value]:
    """The input pixel before each output pixel's place, and how far beyond it that lies."""
    half = 0.5 * axis.is_centred
    places = rw.op("Sub", rw.op("Mul", rw.op("AddV2", axis.outputs, half), axis.scale), half)
    before = rw.op("Floor", places)
    return before, rw.op("Sub", places, before)
