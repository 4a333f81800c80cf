"""Convolutions and pooling whose padding ONNX cannot work out as TensorFlow does."""

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.convolution import ConvLayout
from graphopt.ir import Node, Value
from graphopt.passes.convolutions.layer import padded
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import Size, combine

_POOLS = ("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")


@rule(Op([*op_kinds.ALL_CONVOLUTIONS, *_POOLS], Any("x"), name="node"))
def pad_same_apart(rw: Rewriter, node: Node, x: Value) -> Value | None:
    """At an unknown size, ONNX Runtime refuses dilation, and pads a narrow window negatively."""
    if node.attr("padding") != "SAME" or not node.attr("data_format").endswith("C"):
        return None
    strides = node.attr("strides")[1:-1]
    rates = (node.attr("dilations") or [1] * (len(strides) + 2))[1:-1]
    window = node.attr("ksize")[1:-1] if node.op in _POOLS else rw.shape(node.inputs[1])
    if all((rw.shape(x) or (None,) * 3)[1:-1]) or not window or not all(window):
        return None
    reaches = [((size or 0) - 1) * rate + 1 for size, rate in zip(window, rates, strict=False)]
    if max(rates) == 1 and all(np.greater_equal(reaches, strides)):
        return None

    def slid(value: Value, filler: float | None = None) -> Value:
        if max(reaches) > 1:
            pads = _same_pads(rw, x, reaches, strides)
            filling = [] if filler is None else [rw.const(filler, x.dtype)]
            value = rw.op("PadV2" if filling else "Pad", value, pads, *filling)
        return rw.like(node, [value, *node.inputs[1:]], padding="VALID").output()

    if node.op.startswith("Avg"):
        return rw.op("RealDiv", slid(x), slid(rw.op("OnesLike", x)))
    return slid(x, -np.inf if node.op in _POOLS else None)


def _same_pads(rw: Rewriter, x: Value, reaches: list[int], strides: list[int]) -> Value:
    pads: list[Size] = []
    for size, reach, stride in zip(rw.sizes(x)[1:-1], reaches, strides, strict=True):
        # The last window starts this many elements before the last element.
        rest = combine(rw, "FloorMod", combine(rw, "Sub", size, 1), stride) if stride > 1 else 0
        total = combine(rw, "Sub", reach - 1, rest)
        total = max(total, 0) if isinstance(total, int) else rw.op("Maximum", total, 0)
        before = combine(rw, "FloorDiv", total, 2)
        pads += [before, combine(rw, "Sub", total, before)]
    return rw.reshape(rw.vector([0, 0, *pads, 0, 0]), [-1, 2])


@rule(Op("MaxPool", Any("x"), name="node"))
def pool_channels_by_reshaping(rw: Rewriter, node: Node, x: Value) -> Value | None:
    """tf2onnx ignores the window's channels. TensorFlow pools either those or the pixels."""
    depth = node.attr("ksize")[3]
    if depth == 1 or node.attr("data_format") != "NHWC":
        return None
    *pixels, channels = rw.sizes(x)
    groups = combine(rw, "FloorDiv", channels, depth)
    return rw.op("Max", rw.reshape(x, [*pixels, groups, depth]), 4)


@rule(Op("Conv2DBackpropInput", Any("shape"), Any("kernel"), Any("x"), name="node"))
def pad_transposed_apart(
    rw: Rewriter, node: Node, shape: Value, kernel: Value, x: Value
) -> Value | None:
    """For rows that no window reaches, tf2onnx writes negative padding."""
    layout, shapes = ConvLayout.of(node), [rw.shape(v) for v in (node.output(), x, kernel)]
    wanted, given, window = (np.array([size or 0 for size in s or [0] * 4]) for s in shapes)
    if not layout.channels_last or layout.padding == "EXPLICIT":
        return None
    if not (wanted[1:].all() and given[1:3].all() and window.all()):
        return None
    reached = (given[1:3] - 1) * layout.strides + (window[:2] - 1) * layout.dilations + 1
    spare = np.maximum(wanted[1:3] - reached, 0)
    if not spare.any():
        return None
    if layout.padding == "SAME" and (wanted[1:3] < reached).any():
        return None
    smaller = rw.vector([rw.sizes(x)[0], *reached.tolist(), int(wanted[3])])
    inner = rw.like(node, [smaller, kernel, x], padding="VALID").output()
    return padded(rw, inner, [(0, int(rows)) for rows in spare])


@rule(Op(["MaxPool3D", "AvgPool3D"], Any("x"), name="node"))
def pool_volumes_by_planes(rw: Rewriter, node: Node, x: Value) -> Value:
    """Each plane, and then the depth. A window's count of real elements is a product too."""
    rw.require(node.attr("data_format") == "NDHWC", "the channels come first")
    window, strides, padding = (node.attr(name) for name in ("ksize", "strides", "padding"))

    def pooled(images: Value, sizes: list[int], steps: list[int]) -> Value:
        geometry = {"ksize": [1, *sizes, 1], "strides": [1, *steps, 1], "padding": padding}
        return rw.op(node.op.removesuffix("3D"), images, **geometry)

    batch, depth, height, width, channels = rw.sizes(x)
    planes = rw.reshape(x, [combine(rw, "Mul", batch, depth), height, width, channels])
    planes = pooled(planes, window[2:4], strides[2:4])
    _, height, width, _ = rw.sizes(planes)
    columns = rw.reshape(planes, [batch, depth, combine(rw, "Mul", height, width), channels])
    columns = pooled(columns, [window[1], 1], [strides[1], 1])
    return rw.reshape(columns, [batch, rw.sizes(columns)[1], height, width, channels])
