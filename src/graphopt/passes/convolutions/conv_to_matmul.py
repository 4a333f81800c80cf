"""Convolutions as one matrix product, where gathering their windows costs little."""

import math
from typing import Annotated

from graphopt.analysis import op_kinds
from graphopt.ir import Value, types
from graphopt.passes.convolutions.layer import ConvLayer, layer_rule, padded, subsampled, with_batch
from graphopt.rewriting import PassContext, Place, Rewriter, Try, apply_rules, register_pass
from graphopt.rewriting.building import Size, combine, shifted

_MAX_TAPS = 25


@register_pass(
    "conv-to-matmul",
    place=Place(
        "rewrite",
        [Try(0.02, by_site=True)],
        op_kinds.CONVOLUTIONS,
        does="convolve by matrix products",
    ),
)
def conv_to_matmul(
    context: PassContext,
    *,
    max_pixels: Annotated[int, "copy out overlapping windows for an output up to this size"] = 64,
    only_small: Annotated[bool, "leave each convolution with a larger output as it is"] = False,
) -> None:
    """Run 1x1 convolutions, patch convolutions and those with a small output as MatMul, which
    XLA and the passes for dense layers handle better."""

    @layer_rule("Conv2D")
    def convolution_as_matmul(rw: Rewriter, layer: ConvLayer) -> Value | None:
        is_disjoint = _has_disjoint_windows(rw, layer)
        if (only_small or not is_disjoint) and not _is_small(rw, layer, max_pixels):
            return None
        layer.absorb(rw)
        x = padded(rw, layer.x, layer.pads(rw))
        if layer.window == (1, 1):
            x = subsampled(rw, x, layer.layout.strides)
        elif is_disjoint:
            return _multiplied(rw, layer, *_patches(rw, x, layer))
        else:
            windows = shifted(rw, x, 1, layer.window, layer.layout.strides)
            x = rw.op("ConcatV2", windows, 3)
        return _multiplied(rw, layer, x, rw.sizes(x)[1:3])

    apply_rules(context, [convolution_as_matmul])


def _multiplied(rw: Rewriter, layer: ConvLayer, windows: Value, grid: list[Size]) -> Value:
    depth, filters = math.prod(layer.kernel_shape[:3]), layer.kernel_shape[3]
    kernel = rw.reshape(layer.kernel, [depth, filters])
    product = rw.op("MatMul", rw.reshape(windows, [-1, depth]), kernel)
    return rw.reshape(layer.finish(rw, product), with_batch(rw, layer.x, [*grid, filters]))


def _is_small(rw: Rewriter, layer: ConvLayer, max_pixels: int) -> bool:
    """Whether the kernel outweighs the copy of the windows, which is when XLA's own is slow."""
    pixels = types.element_count((rw.shape(layer.conv.output()) or (None,) * 4)[1:3])
    if pixels is None or layer.layout.dilations != (1, 1) or math.prod(layer.window) > _MAX_TAPS:
        return False
    return pixels <= min(max_pixels, layer.kernel_shape[3])


def _has_disjoint_windows(rw: Rewriter, layer: ConvLayer) -> bool:
    layout, sizes = layer.layout, (rw.shape(layer.x) or (None,) * 4)[1:3]
    if layer.window == (1, 1):
        return True
    pads = layout.spatial_pads(layer.window, rw.shape(layer.x))
    return layout.dilations == (1, 1) and all(
        stride == extent or (size == extent and pads is not None and pads[axis] == (0, 0))
        for axis, (stride, extent, size) in enumerate(
            zip(layout.strides, layer.window, sizes, strict=True)
        )
    )


def _patches(rw: Rewriter, x: Value, layer: ConvLayer) -> tuple[Value, list[Size]]:
    """`x` with the elements of each window next to each other, and the windows on each axis."""
    height, width, channels, _ = layer.kernel_shape
    sizes = rw.sizes(x)[1:3]
    grid = [
        combine(rw, "FloorDiv", s, extent) for s, extent in zip(sizes, layer.window, strict=True)
    ]
    used = [combine(rw, "Mul", n, extent) for n, extent in zip(grid, layer.window, strict=True)]
    if used != sizes:
        x = rw.op("Slice", x, rw.const([0] * 4), rw.vector([-1, *used, channels]))
    if height > 1 and grid[1] != 1:
        rows = rw.reshape(x, [-1, height, grid[1], width * channels])
        x = rw.transpose(rows, [0, 2, 1, 3])
    return x, grid
