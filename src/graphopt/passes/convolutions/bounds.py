"""Keeps a convolution's refusal of an image that is smaller than its window."""

from graphopt.ir import Value
from graphopt.passes.convolutions.layer import ConvLayer
from graphopt.passes.convolutions.sizes import combine
from graphopt.rewriting import Rewriter


def checked_input(rw: Rewriter, layer: ConvLayer) -> Value:
    """The layer's input, behind a Reshape that fails where the convolution would.

    Slices are clipped to the tensor, so a form made of them would return an empty result.
    """
    shape, layout = rw.shape(layer.x) or (None,) * 4, layer.layout
    least = {
        axis: extent - sum(pads) - 2 * stride + 1
        for axis, extent, pads, stride in zip(
            (1, 2), layer.window, layer.pads(rw), layout.strides, strict=True
        )
    }
    at_risk = [axis for axis, size in least.items() if size > 1 and shape[axis] is None]
    if not at_risk:
        return layer.x
    sizes = rw.sizes(layer.x)
    for axis in at_risk:
        fits = rw.op("GreaterEqual", rw.size_of(layer.x, axis), rw.const(least[axis]))
        sizes[axis] = combine(rw, "Mul", sizes[axis], rw.cast(fits, "int32"))
    return rw.reshape(layer.x, sizes)
