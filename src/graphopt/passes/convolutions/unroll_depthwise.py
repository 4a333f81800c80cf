"""Depthwise convolutions as sums of shifted copies of their input.

XLA fuses such a sum, with its bias and activation, into one vectorised loop. Its own depthwise
convolution is many times slower than that, and TensorFlow's kernel about twice as slow.
"""

from collections.abc import Sequence
from typing import Annotated

from graphopt.analysis import op_kinds
from graphopt.ir import Value
from graphopt.ir.traversal import sole_reader
from graphopt.passes.convolutions.layer import ConvLayer, checked_input, layer_rule, padded
from graphopt.rewriting import PassContext, Place, Rewriter, apply_rules, register_pass
from graphopt.rewriting.building import shifted, total

# XLA fuses a concatenation of fewer channels like any other op.
_MIN_STORED = 16
_FUSES_THROUGH = op_kinds.UNARY | op_kinds.RESHAPES | {"Identity", "BiasAdd"}


@register_pass(
    "unroll-depthwise", place=Place("rewrite", foreseen=False, does="unroll depthwise layers")
)
def unroll_depthwise(
    context: PassContext,
    *,
    max_taps: Annotated[int, "a kernel with more positions stays a convolution"] = 81,
    store: Annotated[bool, "keep XLA from computing a sum again for each of its readers"] = True,
) -> None:
    """Write depthwise convolutions as shifted multiply-adds. Follow it with jit-cluster: the
    form is fast under XLA and slow without."""

    @layer_rule(op_kinds.DEPTHWISE)
    def depthwise_as_shifted_sum(rw: Rewriter, layer: ConvLayer) -> Value | None:
        layer.absorb(rw)
        height, width, channels, multiplier = layer.kernel_shape
        rw.require(height * width <= max_taps, "the kernel has more positions than max_taps")
        rw.require(multiplier == 1, "each channel has several filters")
        rw.require(layer.layout.dilations == (1, 1), "the convolution is dilated")
        rw.require(rw.static_dim(layer.x, 3) == channels, "the input has other channels")
        x = padded(rw, checked_input(rw, layer), layer.pads(rw))
        table = rw.reshape(layer.kernel, [height * width, channels])
        taps = rw.node("Unpack", table, num=height * width).outputs
        pixels = shifted(rw, x, 1, layer.window, layer.layout.strides)
        terms = [rw.op("Mul", *pair) for pair in zip(pixels, taps, strict=True)]
        # If the bias came last, XLA would compute the whole sum again for each of its readers.
        terms[0] = layer.biased(rw, terms[0])
        if store and len(terms) > 1 and channels >= _MIN_STORED and _would_be_repeated(layer):
            return layer.activated(rw, _stored_total(rw, terms, channels))
        return layer.activated(rw, total(rw, terms))

    if apply_rules(context, [depthwise_as_shifted_sum]):
        context.note("Unrolled convolutions are fast only under XLA. Follow with jit-cluster.")


def _would_be_repeated(layer: ConvLayer) -> bool:
    """XLA copies cheap ops into each reader, but stores a sum or a swish that a reduction reads."""
    node, is_bare = layer.conv, True
    while (reader := sole_reader(node)) and reader.op in _FUSES_THROUGH:
        node, is_bare = reader, is_bare and reader.op not in op_kinds.UNARY
    readers = node.output().readers
    gated = [after for r in readers if r.op == "Mul" for after in r.output().readers]
    is_reduced = any(reader.op in op_kinds.REDUCTIONS for reader in (*readers, *gated))
    return len(readers) > 1 and not (is_bare and is_reduced)


def _stored_total(rw: Rewriter, terms: Sequence[Value], channels: int) -> Value:
    """The sum in two halves of the channels. XLA never fuses through their concatenation."""
    sums = total(rw, terms[: len(terms) // 2]), total(rw, terms[len(terms) // 2 :])
    first, axis = channels // _MIN_STORED * _MIN_STORED // 2, rw.const(3)
    sizes = rw.const([first, channels - first])
    halves = [rw.node("SplitV", value, sizes, axis, num_split=2).outputs for value in sums]
    return rw.op("ConcatV2", [rw.op("AddV2", *pair) for pair in zip(*halves, strict=True)], axis)
