"""Depthwise convolutions as sums of shifted copies of their input.

XLA fuses such a sum, with its bias and activation, into one vectorised loop. Its own depthwise
convolution is many times slower than that, and TensorFlow's kernel about twice as slow.
"""

from typing import Annotated

from graphopt.ir import Node, Value
from graphopt.passes.convolutions.layer import (
    DEPTHWISE,
    layer_ending_at,
    layer_pattern,
    padded,
)
from graphopt.passes.convolutions.shifts import shifted, weighted_sum
from graphopt.rewriting import PassContext, Rewriter, apply_rules, register_pass, rule


@register_pass("unroll-depthwise")
def unroll_depthwise(
    context: PassContext,
    *,
    max_taps: Annotated[int, "a kernel with more positions stays a convolution"] = 81,
) -> None:
    """Write depthwise convolutions as shifted multiply-adds. Follow it with jit-cluster: the
    form is fast under XLA and slow without."""

    @rule(layer_pattern(DEPTHWISE))
    def depthwise_as_shifted_sum(rw: Rewriter, last: Node) -> Value | None:
        layer = layer_ending_at(rw, last, DEPTHWISE)
        if layer is None:
            return None
        layer.absorb(rw)
        height, width, channels, multiplier = layer.kernel_shape
        rw.require(height * width <= max_taps, "the kernel has more positions than max_taps")
        rw.require(multiplier == 1, "each channel has several filters")
        rw.require(layer.layout.dilations == (1, 1), "the convolution is dilated")
        x = padded(rw, layer.x, layer.pads(rw))
        table = rw.reshape(layer.kernel, [height * width, channels])
        taps = rw.node("Unpack", table, num=height * width).outputs
        pixels = shifted(rw, x, 1, layer.window, layer.layout.strides)
        return layer.finish(rw, weighted_sum(rw, pixels, taps))

    if apply_rules(context, [depthwise_as_shifted_sum]):
        context.note("Unrolled convolutions are fast only under XLA. Follow with jit-cluster.")
