"""3x3 convolutions by Winograd's method, as weighted sums and batched products.

A tile of m x m outputs needs (m + 2)^2 multiplications for each pair of channels, in place of
9 m^2: a quarter as many for m = 4. The kernel grows by (m + 2)^2 / 9 in exchange.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from graphopt.ir import Value, types
from graphopt.passes.convolutions.layer import ConvLayer, checked_input, layer_rule, with_batch
from graphopt.rewriting import PassContext, Place, Rewriter, apply_rules, register_pass
from graphopt.rewriting.building import Size, combine, shifted, total
from graphopt.rewriting.specialising import specialise_reads

# Points in reciprocal pairs round several times less than the textbook's 0, 1, -1, 2, -2.
_POINTS = {2: (0, 1, -1), 4: (0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5))}
# With fewer tiles in an image, reading the larger kernel costs more than the products save.
_MIN_TILES = 36


@register_pass(
    "winograd", use="inference", place=Place("rewrite", does="use Winograd convolutions")
)
def winograd(
    context: PassContext,
    *,
    tile: Annotated[Literal["auto", "2", "4"], "the side of an output tile"] = "auto",
    min_channels: Annotated[int, "with fewer, the transforms cost more than they save"] = 32,
) -> None:
    """Run 3x3 convolutions of stride 1 as batched matrix products by Winograd's method, with
    as little as a quarter of the multiplications. Follow it with jit-cluster."""

    @layer_rule("Conv2D")
    def convolution_by_winograd(rw: Rewriter, layer: ConvLayer) -> Value | None:
        if layer.window != (3, 3):
            return None
        layer.absorb(rw)
        layout = layer.layout
        rw.require(layout.strides == layout.dilations == (1, 1), "it is strided or dilated")
        rw.require(layer.x.dtype in types.PRECISE_FLOATS, "half precision would round too much")
        rw.require(min(layer.kernel_shape[2:]) >= min_channels, "it has fewer than min_channels")
        side = _best_side(rw, layer) if tile == "auto" else int(tile)
        return layer.finish(rw, _convolved(rw, layer, side))

    specialise_reads(context)
    if apply_rules(context, [convolution_by_winograd]):
        context.note("Winograd's transforms are fast only under XLA. Follow with jit-cluster.")


def _best_side(rw: Rewriter, layer: ConvLayer) -> int:
    batch, height, width, _ = rw.shape(layer.conv.output()) or (None,) * 4
    if not height or not width:
        return 4
    tiles = {side: (batch or 1) * -(-height // side) * -(-width // side) for side in (2, 4)}
    rw.require(tiles[2] >= _MIN_TILES, "the image has too few tiles")
    return 4 if tiles[4] >= _MIN_TILES else 2


def _transforms(side: int) -> list[np.ndarray]:
    """For one axis of the kernel, the inputs and the outputs. Cook-Toom: evaluate at the points
    and at infinity, multiply, and interpolate."""

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[side], count, increasing=True), np.eye(count)[-1]])

    return [powers(3), np.linalg.inv(powers(side + 2)).T, powers(side).T]


def _convolved(rw: Rewriter, layer: ConvLayer, side: int) -> Value:
    kernel = rw.fixed_weight(layer.kernel, "the kernel is not a fixed weight")
    channels, filters = layer.kernel_shape[2:]
    (of_kernel, of_inputs, of_outputs), dtype, points = _transforms(side), layer.x.dtype, side + 2
    x, outputs, (rows, columns) = _padded_to_tiles(rw, layer, side)

    def mixed(values: Sequence[Value], matrix: np.ndarray, inner_axes: int) -> Value:
        """Multiply the values by the matrix, whose rows make a new axis."""
        shape = (-1, *[1] * inner_axes)
        factors = [rw.const(column.reshape(shape), dtype) for column in matrix.T]
        return total(rw, [rw.op("Mul", *pair) for pair in zip(values, factors, strict=True)])

    # The axes become (point along the width, point along the height, image, row, column, channel).
    x = mixed(shifted(rw, x, 1, [points], [side]), of_inputs, 4)
    x = mixed(shifted(rw, x, 3, [points], [side]), of_inputs, 5)
    both_axes = np.kron(of_kernel, of_kernel)
    kernels = both_axes @ kernel.transpose(1, 0, 3, 2).reshape(9, -1)
    y = rw.op(
        "BatchMatMulV2",
        rw.reshape(x, [points**2, -1, channels]),
        rw.const(kernels.reshape(-1, filters, channels), dtype),
        adj_y=True,
    )
    y = rw.reshape(y, [points, points, -1, columns, 1, filters])
    y = mixed(rw.node("Unpack", y, num=points).outputs, of_outputs, 1)
    height, width = (combine(rw, "Mul", tiles, side) for tiles in (rows, columns))
    y = rw.reshape(y, [points, -1, 1, width, filters])
    y = mixed(rw.node("Unpack", y, num=points).outputs, of_outputs, 2)
    y = rw.reshape(y, with_batch(rw, layer.x, [height, width, filters]))
    if outputs == [height, width]:
        return y
    return rw.op("Slice", y, rw.const([0] * 4), rw.vector([-1, *outputs, filters]))


def _padded_to_tiles(
    rw: Rewriter, layer: ConvLayer, side: int
) -> tuple[Value, list[Size], list[Size]]:
    """The padded input, and the outputs and the tiles along each axis."""
    outputs: list[Size] = []
    tiles: list[Size] = []
    pads: list[Size] = []
    for size, (before, after) in zip(rw.sizes(layer.x)[1:3], layer.pads(rw), strict=True):
        outputs.append(combine(rw, "AddV2", size, before + after - 2))
        tiles.append(combine(rw, "FloorDiv", combine(rw, "AddV2", outputs[-1], side - 1), side))
        fill = combine(rw, "Sub", combine(rw, "Mul", tiles[-1], side), outputs[-1])
        pads += [before, combine(rw, "AddV2", fill, after)]
    amounts = rw.reshape(rw.vector([0, 0, *pads, 0, 0]), [4, 2])
    return rw.op("Pad", checked_input(rw, layer), amounts), outputs, tiles
