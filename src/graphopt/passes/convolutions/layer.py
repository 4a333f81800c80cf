"""A convolution together with the bias and the activation that follow it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps

from graphopt.analysis import op_kinds
from graphopt.analysis.convolution import ConvLayout, Pair
from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import sole_reader
from graphopt.rewriting import Op, Rewriter
from graphopt.rewriting.building import Size, combine
from graphopt.rewriting.patterns import Rule

_FOLLOWERS = ({"BiasAdd"}, op_kinds.FUSED_ACTIVATIONS)


@dataclass(frozen=True)
class ConvLayer:
    conv: Node
    followers: tuple[Node, ...]
    layout: ConvLayout
    kernel_shape: tuple[int, ...]

    @property
    def x(self) -> Value:
        return self.conv.inputs[0]

    @property
    def kernel(self) -> Value:
        return self.conv.inputs[1]

    @property
    def window(self) -> Pair:
        return self.kernel_shape[0], self.kernel_shape[1]

    def absorb(self, rw: Rewriter) -> None:
        """Take the layer's nodes, and decline the kinds that no other form here supports."""
        rw.absorb(self.conv, *self.followers)
        rw.require(self.layout.channels_last, "the layout is NCHW")
        rw.require(self.x.dtype in types.FLOATS, f"it computes in {self.x.dtype}")
        if self.conv.op == "Conv2D":
            channels = rw.static_dim(self.x, 3)
            rw.require(channels == self.kernel_shape[2], "the convolution is grouped")

    def pads(self, rw: Rewriter) -> list[Pair]:
        return fixed_pads(rw, self.layout, self.window, self.x)

    def finish(self, rw: Rewriter, value: Value) -> Value:
        """Apply the bias and the activation to a value whose last axis is the channels."""
        return self.activated(rw, self.biased(rw, value))

    def biased(self, rw: Rewriter, value: Value) -> Value:
        adds = [node for node in self.followers if node.op == "BiasAdd"]
        return rw.like(adds[0], [value, adds[0].inputs[1]]).output() if adds else value

    def activated(self, rw: Rewriter, value: Value) -> Value:
        activations = [node for node in self.followers if node.op != "BiasAdd"]
        return rw.like(activations[0], [value]).output() if activations else value


def layer_rule(op: str) -> Callable[[Callable[[Rewriter, ConvLayer], Value | None]], Rule]:
    """Makes a rule that replaces each whole layer around such an op."""

    def make(build: Callable[[Rewriter, ConvLayer], Value | None]) -> Rule:
        @wraps(build)
        def at_end(rw: Rewriter) -> Value | None:
            layer = layer_ending_at(rw, rw.root, op)
            return None if layer is None else build(rw, layer)

        return Rule(Op({op}.union(*_FOLLOWERS)), at_end)

    return make


def layer_ending_at(rw: Rewriter, last: Node, op: str) -> ConvLayer | None:
    conv = last
    for ops in reversed(_FOLLOWERS):
        conv = conv.inputs[0].node if conv.op in ops else conv
    shape = rw.shape(conv.inputs[1]) if conv.op == op else None
    if shape is None or len(shape) != 4 or not all(shape):
        return None
    layout, nodes = ConvLayout.of(conv), [conv]
    for ops in _FOLLOWERS:
        reader = sole_reader(nodes[-1])
        data_format = conv.attr("data_format")
        if reader and reader.op in ops and reader.attr("data_format", data_format) == data_format:
            nodes.append(reader)
    if nodes[-1] is not last:
        return None
    return ConvLayer(conv, tuple(nodes[1:]), layout, tuple(size or 0 for size in shape))


def fixed_pads(rw: Rewriter, layout: ConvLayout, window: Pair, x: Value) -> list[Pair]:
    pads = layout.spatial_pads(window, rw.shape(x))
    return rw.known(pads, "the SAME padding depends on a size that is not fixed")


def padded(rw: Rewriter, x: Value, pads: list[Pair]) -> Value:
    return rw.op("Pad", x, rw.const([(0, 0), *pads, (0, 0)])) if any(map(any, pads)) else x


def subsampled(rw: Rewriter, x: Value, strides: Pair) -> Value:
    """Every n-th pixel. Gather copies whole pixels, where StridedSlice copies single numbers."""
    for axis, size, stride in zip((1, 2), rw.sizes(x)[1:3], strides, strict=True):
        if stride > 1 and size != 1:
            x = rw.op("GatherV2", x, rw.op("Range", 0, size, stride), axis)
    return x


def with_batch(rw: Rewriter, x: Value, rest: Sequence[Size]) -> list[Size]:
    """A shape with the batch size of `x`, left for Reshape to work out where it can."""
    if all(isinstance(size, int) and size for size in rest):
        return [-1, *rest]
    return [rw.sizes(x)[0], *rest]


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
