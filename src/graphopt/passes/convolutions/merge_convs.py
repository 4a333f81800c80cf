"""Convolutions side by side, whose outputs are concatenated, as one convolution."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace

from graphopt.analysis.evaluate import attr_key
from graphopt.analysis.op_kinds import DEPTHWISE, FUSED_ACTIVATIONS
from graphopt.analysis.subscripts import Subscript, sole_cut
from graphopt.ir import Node, Value
from graphopt.ir.traversal import behind_identities
from graphopt.passes.convolutions.layer import ConvLayer, layer_ending_at
from graphopt.rewriting import Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.place import Place, Try

_NO_GRADIENT = "a grouped convolution has no gradient on a CPU; merge-groups writes one"


@register_pass(
    "merge-convs",
    place=Place("merge", [Try(0.1, usual=True)], serves="any", does="merge convolutions"),
)
def merge_convs(context: PassContext) -> None:
    """Merge a fan of convolutions between a Split and a Concat, or on one input before a
    Concat, into one ordinary or depthwise convolution."""
    apply_rules(context, [merge_fan])


@rule(Op("ConcatV2", name="concat"))
def merge_fan(rw: Rewriter, concat: Node) -> Value | None:
    *parts, axis = concat.inputs
    found = [_layer_of(rw, behind_identities(part).node) for part in parts]
    layers = [layer for layer, _ in found if layer is not None]
    if len(layers) < len(parts) or rw.fact(axis).as_axis(4) != 3:
        return None
    first, dilation = layers[0], found[0][1]
    sources = [
        behind_identities(around[0].inputs[0] if around else layer.x)
        for layer, (_, around) in zip(layers, found, strict=True)
    ]
    is_shared = len(set(sources)) == 1 and first.conv.op == "Conv2D"
    x = sources[0] if is_shared else _whole(rw, sources)
    if x is None:
        return None
    for layer in layers:
        layer.absorb(rw)
    is_alike = len({_kind(layer, is_shared) for layer in layers}) == 1
    rw.require(is_alike, "the convolutions differ in shape, stride, padding, bias or activation")
    for _, around in found:
        rw.absorb(*around[1:])
        rw.absorb(*around[:1], shared=True)
        rw.require(_tiling(rw, around) == _tiling(rw, dilation), "the dilations may differ")
    x = rw.like(dilation[0], [x, *dilation[0].inputs[1:]]).output() if dilation else x
    is_grouped = not is_shared and first.conv.op == "Conv2D"
    kernels = [layer.kernel for layer in layers]
    if is_grouped and _suits_depthwise(first):
        padding = first.conv.pick("strides", "padding", "explicit_paddings")
        value, is_grouped = rw.op(DEPTHWISE, x, rw.op("ConcatV2", kernels, 2), **padding), False
    else:
        if is_grouped:
            rw.require(rw.context.report.use == "inference", _NO_GRADIENT)
            rw.static_dim(x, 3)  # Any multiple of a group's channels would pass for the whole.
        kernel = rw.op("ConcatV2", kernels, 2 if first.conv.op == DEPTHWISE else 3)
        value = rw.like(first.conv, [x, kernel]).output()
    value = rw.like(dilation[1], [value, *dilation[1].inputs[1:]]).output() if dilation else value
    for position, node in enumerate(first.followers):
        if node.op != "BiasAdd":
            value = rw.like(node, [value]).output()
            continue
        bias = rw.op("ConcatV2", [layer.followers[position].inputs[1] for layer in layers], 0)
        # Grappler would fuse a BiasAdd into a kernel that refuses groups.
        value = rw.op("AddV2" if is_grouped else "BiasAdd", value, bias)
    return value


def _layer_of(rw: Rewriter, last: Node) -> tuple[ConvLayer | None, list[Node]]:
    """With the SpaceToBatchND and the BatchToSpaceND by which TensorFlow dilates it, if any."""
    to_space, followers = last, list[Node]()
    for ops in (FUSED_ACTIVATIONS, {"BiasAdd"}):
        if to_space.op in ops:
            followers, to_space = [to_space, *followers], to_space.inputs[0].node
    end = to_space.inputs[0].node if to_space.op == "BatchToSpaceND" else last
    layer = layer_ending_at(rw, end, "Conv2D") or layer_ending_at(rw, end, DEPTHWISE)
    if layer is None or end is last:
        return layer, []
    is_plain = all(node.attr("data_format", "NHWC") == "NHWC" for node in followers)
    if layer.followers or layer.x.node.op != "SpaceToBatchND" or not is_plain:
        return None, []
    around = [layer.x.node, to_space]
    is_spatial = all(rw.shape(node.inputs[1]) == (2,) for node in around)
    return replace(layer, followers=tuple(followers)) if is_spatial else None, around


def _tiling(rw: Rewriter, around: list[Node]) -> list[Hashable]:
    return [rw.fact(value).constant or value for node in around for value in node.inputs[1:]]


def _kind(layer: ConvLayer, is_shared: bool) -> Hashable:
    """Groups must be equally wide. Filters on one input need not be equally many."""
    shape = layer.kernel_shape[:3] if is_shared else layer.kernel_shape
    followers = tuple((node.op, attr_key(node)) for node in layer.followers)
    return layer.conv.op, layer.layout, shape, followers


def _suits_depthwise(layer: ConvLayer) -> bool:
    layout = layer.layout
    return (
        layer.kernel_shape[2] == 1 and len(set(layout.strides)) == 1 and layout.dilations == (1, 1)
    )


def _whole(rw: Rewriter, pieces: Sequence[Value]) -> Value | None:
    """The tensor whose channels the pieces are, all of them and in order."""
    node = pieces[0].node
    if node.op in ("Split", "SplitV") and list(pieces) == node.outputs:
        axis, x = node.inputs if node.op == "Split" else node.inputs[::-2]
        rw.absorb(node, shared=True)
        return x if rw.fact(axis).as_axis(4) == 3 else None
    if any(p.node.op != "StridedSlice" or p.node.inputs[0] != node.inputs[0] for p in pieces):
        return None
    x, ranges = node.inputs[0], [_channels_taken(rw, piece.node) for piece in pieces]
    rw.absorb(*(piece.node for piece in pieces), shared=True)
    is_whole = all(ranges) and list(itertools.chain(*ranges)) == list(range(rw.static_dim(x, 3)))
    return x if is_whole else None


def _channels_taken(rw: Rewriter, node: Node) -> range:
    """Empty unless the node is `x[..., a:b]`."""
    axis, cut, drops_axis = sole_cut(node, list(map(rw.fact, node.inputs))) or Subscript(None)
    channels = (rw.shape(node.inputs[0]) or (None,))[-1] or 0
    return (
        range(channels)[cut] if axis == 3 and cut and cut.step == 1 and not drops_axis else range(0)
    )
