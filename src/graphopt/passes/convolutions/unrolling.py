"""Depthwise convolutions as sums of shifted copies of their input.

XLA fuses such a sum, with its bias and activation, into one vectorised loop. Its own depthwise
convolution is many times slower than that, and TensorFlow's kernel about twice as slow.
"""

from collections.abc import Sequence
from typing import Annotated

from graphopt.analysis.convolution import Pair
from graphopt.ir import Node, Value
from graphopt.passes.convolutions.layer import (
    DEPTHWISE,
    Layer,
    layer_ending_at,
    layer_pattern,
    padded,
)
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
        terms = [
            rw.op("Mul", _shifted(rw, x, layer, divmod(position, width)), tap)
            for position, tap in enumerate(taps)
        ]
        return layer.finish(rw, _sum(rw, terms))

    if apply_rules(context, [depthwise_as_shifted_sum]):
        context.note("Unrolled convolutions are fast only under XLA. Follow with jit-cluster.")


def _shifted(rw: Rewriter, x: Value, layer: Layer, offset: Pair) -> Value:
    """The pixels that one position of the kernel meets. Ends count back, so any size fits."""
    ends = [0, *(at + 1 - extent for at, extent in zip(offset, layer.window, strict=True))]
    open_ends = sum(1 << axis for axis, end in enumerate(ends) if end == 0)
    bounds = ([0, *offset], ends, [1, *layer.layout.strides])
    return rw.op("StridedSlice", x, *map(rw.const, bounds), end_mask=open_ends)


def _sum(rw: Rewriter, terms: Sequence[Value]) -> Value:
    """A balanced tree, in which the additions do not all wait for one another."""
    if len(terms) == 1:
        return terms[0]
    middle = len(terms) // 2
    return rw.op("AddV2", _sum(rw, terms[:middle]), _sum(rw, terms[middle:]))
