"""3x3 convolutions by Winograd's method, as gathers and matrix products.

A tile of m x m outputs needs (m + 2)^2 multiplications for each pair of channels, in place of
9 m^2: a quarter as many for m = 4. The kernel grows by (m + 2)^2 / 9 in exchange.
"""

from typing import Annotated, Literal, NamedTuple

import numpy as np

from graphopt.ir import Node, Value
from graphopt.passes.convolutions.layer import Layer, layer_ending_at, layer_pattern
from graphopt.passes.convolutions.sizes import Size, combine, tensor, with_batch
from graphopt.rewriting import PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.specialising import specialise_reads

# Points in reciprocal pairs round several times less than the textbook's 0, 1, -1, 2, -2.
_POINTS = {2: (0, 1, -1), 4: (0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5))}
# With fewer tiles in an image, reading the larger kernel costs more than the products save.
_MIN_TILES = 36


class _Transforms(NamedTuple):
    """Each acts on a flattened square."""

    kernel: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray


@register_pass("winograd", use="inference")
def winograd(
    context: PassContext,
    *,
    tile: Annotated[Literal["auto", "2", "4"], "the side of an output tile"] = "auto",
    min_channels: Annotated[int, "with fewer, the transforms cost more than they save"] = 32,
) -> None:
    """Run 3x3 convolutions of stride 1 as batched matrix products by Winograd's method, with
    up to a quarter of the multiplications."""

    @rule(layer_pattern("Conv2D"))
    def convolution_by_winograd(rw: Rewriter, last: Node) -> Value | None:
        layer = layer_ending_at(rw, last, "Conv2D")
        if layer is None or layer.window != (3, 3):
            return None
        layer.absorb(rw)
        layout = layer.layout
        rw.require(layout.strides == layout.dilations == (1, 1), "it is strided or dilated")
        rw.require(layer.x.dtype in ("float32", "float64"), "half precision would round too much")
        rw.require(min(layer.kernel_shape[2:]) >= min_channels, "it has fewer than min_channels")
        side = _best_side(rw, layer) if tile == "auto" else int(tile)
        return layer.finish(rw, _convolved(rw, layer, side))

    specialise_reads(context)
    apply_rules(context, [convolution_by_winograd])


def _best_side(rw: Rewriter, layer: Layer) -> int:
    batch, height, width, _ = rw.shape(layer.conv.output()) or (None,) * 4
    if not height or not width:
        return 4
    tiles = {side: (batch or 1) * -(-height // side) * -(-width // side) for side in (2, 4)}
    rw.require(tiles[2] >= _MIN_TILES, "the image has too few tiles")
    return 4 if tiles[4] >= _MIN_TILES else 2


def _transforms(side: int) -> _Transforms:
    """Cook-Toom: evaluate at the points and at infinity, multiply, and interpolate."""

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[side], count, increasing=True), np.eye(count)[-1]])

    matrices = powers(3), np.linalg.inv(powers(side + 2)).T, powers(side).T
    return _Transforms(*(np.kron(matrix, matrix) for matrix in matrices))


def _convolved(rw: Rewriter, layer: Layer, side: int) -> Value:
    kernel = rw.weight(layer.kernel)
    if kernel is None:
        rw.decline("the kernel is not a fixed weight")
    channels, filters = layer.kernel_shape[2:]
    transforms, dtype, points = _transforms(side), layer.x.dtype, (side + 2) ** 2
    kernels = (transforms.kernel @ kernel.reshape(9, -1)).reshape(points, channels, filters)
    tiling = _Tiling(rw, layer, side)
    tiles = rw.reshape(tiling.split(layer.x), [points, -1])
    spectra = rw.op("MatMul", rw.const(transforms.inputs, dtype), tiles)
    spectra = rw.reshape(spectra, [points, -1, channels])
    products = rw.op("BatchMatMulV2", spectra, rw.const(kernels, dtype))
    outputs = rw.op(
        "MatMul", rw.const(transforms.outputs, dtype), rw.reshape(products, [points, -1])
    )
    return tiling.join(outputs)


class _Tiling:
    """Moves pixels between images and tiles, in the order (place in tile, image, tile).

    The indices are computed in the graph, so that any size fits. Grappler folds the fixed parts.
    """

    def __init__(self, rw: Rewriter, layer: Layer, side: int) -> None:
        self._rw, self._layer, self._side = rw, layer, side
        self._batch, *sizes = rw.sizes(layer.x)[:3]
        self._outputs: list[Size] = []
        self._tiles: list[Size] = []
        self._padded: list[Size] = []
        self._pads: list[Size] = []
        for size, (before, after) in zip(sizes, layer.pads(rw), strict=True):
            outputs = combine(rw, "AddV2", size, before + after - 2)
            tiles = combine(rw, "FloorDiv", combine(rw, "AddV2", outputs, side - 1), side)
            fill = combine(rw, "Sub", self._times(tiles, side), outputs)
            self._outputs.append(outputs)
            self._tiles.append(tiles)
            self._padded.append(combine(rw, "AddV2", self._times(tiles, side), 2))
            self._pads += [before, combine(rw, "AddV2", fill, after)]

    def split(self, x: Value) -> Value:
        rw, side, (height, width) = self._rw, self._side, self._padded
        x = rw.op("Pad", x, rw.reshape(rw.vector([0, 0, *self._pads, 0, 0]), [4, 2]))
        places = self._outer(self._steps(side + 2, width), self._steps(side + 2, 1))
        rows = self._steps(self._tiles[0], self._times(width, side))
        corners = self._outer(rows, self._steps(self._tiles[1], side))
        images = self._steps(self._batch, self._times(height, width))
        indices = self._outer(places, self._outer(images, corners))
        return self._gather(x, self._layer.kernel_shape[2], indices)

    def join(self, tiles: Value) -> Value:
        rw, filters = self._rw, self._layer.kernel_shape[3]
        per_image = self._times(*self._tiles)
        places = self._by_pixel("FloorMod", self._side)
        within = self._times(places, self._times(self._batch, per_image))
        first = combine(rw, "AddV2", within, self._by_pixel("FloorDiv", self._tiles[1]))
        indices = self._outer(self._steps(self._batch, per_image), first)
        shape = with_batch(rw, self._layer.x, [*self._outputs, filters])
        return rw.reshape(self._gather(tiles, filters, indices), shape)

    def _by_pixel(self, op: str, per_row: Size) -> Value:
        """For each output pixel, the number of its tile (FloorDiv) or its place there."""
        row, column = (combine(self._rw, op, self._steps(n, 1), self._side) for n in self._outputs)
        return self._outer(self._times(row, per_row), column)

    def _times(self, first: Size, second: Size) -> Size:
        return first if second == 1 else combine(self._rw, "Mul", first, second)

    def _steps(self, count: Size, step: Size) -> Size:
        rw = self._rw
        return self._times(rw.op("Range", rw.const(0), tensor(rw, count), rw.const(1)), step)

    def _outer(self, slow: Size, fast: Size) -> Value:
        """Every sum of an element of each vector."""
        rw = self._rw
        column = rw.reshape(tensor(rw, slow), [-1, 1])
        return rw.reshape(rw.op("AddV2", column, tensor(rw, fast)), [-1])

    def _gather(self, x: Value, channels: int, indices: Value) -> Value:
        rw = self._rw
        return rw.op("GatherV2", rw.reshape(x, [-1, channels]), indices, rw.const(0))
