"""Convolutions whose windows do not overlap, as one matrix product."""

from graphopt.ir import Node, Value
from graphopt.passes.convolutions.layer import (
    Layer,
    layer_ending_at,
    layer_pattern,
    padded,
    subsampled,
)
from graphopt.passes.convolutions.sizes import Size, combine, with_batch
from graphopt.rewriting import PassContext, Rewriter, apply_rules, register_pass, rule


@register_pass("conv-to-matmul")
def conv_to_matmul(context: PassContext) -> None:
    """Run 1x1 convolutions, patch convolutions and those that cover their whole input as
    MatMul, which XLA and the passes for dense layers handle better."""
    apply_rules(context, [convolution_as_matmul])


@rule(layer_pattern("Conv2D"))
def convolution_as_matmul(rw: Rewriter, last: Node) -> Value | None:
    layer = layer_ending_at(rw, last, "Conv2D")
    if layer is None or not _has_disjoint_windows(rw, layer):
        return None
    layer.absorb(rw)
    height, width, channels, filters = layer.kernel_shape
    x = padded(rw, layer.x, layer.pads(rw))
    if layer.window == (1, 1):
        x = subsampled(rw, x, layer.layout.strides)
        grid = rw.sizes(x)[1:3]
    else:
        x, grid = _patches(rw, x, layer)
    depth = height * width * channels
    product = rw.op(
        "MatMul", rw.reshape(x, [-1, depth]), rw.reshape(layer.kernel, [depth, filters])
    )
    return rw.reshape(layer.finish(rw, product), with_batch(rw, layer.x, [*grid, filters]))


def _has_disjoint_windows(rw: Rewriter, layer: Layer) -> bool:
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


def _patches(rw: Rewriter, x: Value, layer: Layer) -> tuple[Value, list[Size]]:
    """`x` with the elements of each window next to each other, and the windows on each axis."""
    height, width, channels, _ = layer.kernel_shape
    sizes = rw.sizes(x)[1:3]
    grid = [
        combine(rw, "FloorDiv", s, extent) for s, extent in zip(sizes, layer.window, strict=True)
    ]
    used = [combine(rw, "Mul", n, extent) for n, extent in zip(grid, layer.window, strict=True)]
    if used != sizes:
        x = rw.op("Slice", x, rw.const([0] * 4), rw.vector([-1, *used, -1]))
    if height > 1 and grid[1] != 1:
        rows = rw.reshape(x, [-1, height, grid[1], width * channels])
        x = rw.transpose(rows, [0, 2, 1, 3])
    return x, grid
