"""Stops computing the pixels that a strided 1x1 convolution skips."""

from dataclasses import replace
from functools import partial

from graphopt.analysis import op_kinds
from graphopt.analysis.convolution import ConvLayout, Pair, is_grouped, window_of
from graphopt.ir import Node, Value, types
from graphopt.passes.convolutions.layer import padded, subsampled
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.guards import needed_only_in_part
from graphopt.rewriting.place import Place, Try

_PER_CHANNEL = op_kinds.BATCH_NORMS | {"BiasAdd"}
_PLACE = Place(
    "merge",
    [Try(0.1, usual=True)],
    serves="export",
    after=["merge-convs"],
    does="skip unread pixels",
)


@register_pass("hoist-strides", place=_PLACE)
def hoist_strides(context: PassContext) -> None:
    """Where only strided 1x1 convolutions read a tensor, move their stride up into the layers
    that compute it."""
    apply_rules(context, [compute_only_the_pixels_read])


@rule(Op(["Conv2D", "MaxPool"], Any("x"), name="root"))
def compute_only_the_pixels_read(rw: Rewriter, root: Node, x: Value) -> Value | None:
    strides = _sampling(rw, root)
    if strides in (None, (1, 1)) or x.port or x.dtype not in types.FLOATS:
        return None
    samplers = [
        reader for reader, slot in rw.graph.uses(x) if _sampling(rw, reader) == strides and not slot
    ]
    feeders = needed_only_in_part([(x, strides)] * len(samplers), partial(_pixel_inputs, rw))
    if not any(node.op in op_kinds.CONVOLUTIONS for node in feeders):
        return None
    rw.absorb(*feeders)
    twins: dict[Value, Value] = {}

    def sampled(value: Value) -> Value:
        if value not in twins:
            twins[value] = subsampled(rw, value, strides)
        return twins[value]

    for node, (_, slots) in reversed(feeders.items()):
        inputs = [sampled(v) if slot in slots else v for slot, v in enumerate(node.inputs)]
        attrs = {} if slots else _strided_attrs(rw, node, strides)
        if attrs.get("padding") == "EXPLICIT" and is_grouped(node, *map(rw.shape, node.inputs)):
            # Only oneDNN has a gradient for groups, and not with EXPLICIT padding.
            pads = (
                ConvLayout.of(node).spatial_pads(
                    window_of(node, rw.shape(node.inputs[-1])) or (1, 1), None
                )
                or []
            )
            inputs[0] = padded(rw, inputs[0], pads)
            attrs |= {"padding": "VALID", "explicit_paddings": []}
        twins[node.output()] = rw.like(node, inputs, **attrs).output()
    for node in samplers:
        inputs = [twins[x], *node.inputs[1:]]
        is_conv = node.op == "Conv2D"
        rw.replace(node, rw.like(node, inputs, strides=[1] * 4).output() if is_conv else inputs[0])
    return rw.replacements[root][0]


def _sampling(rw: Rewriter, node: Node) -> Pair | None:
    """The strides of a node that reads single pixels, starting with the first."""
    if node.op not in ("Conv2D", "MaxPool") or node.attr("ksize", [1] * 4) != [1] * 4:
        return None
    layout = ConvLayout.of(node)
    is_plain = layout.channels_last and layout.explicit == ((0, 0), (0, 0))
    return (
        layout.strides
        if is_plain and window_of(node, rw.shape(node.inputs[-1])) == (1, 1)
        else None
    )


def _pixel_inputs(rw: Rewriter, node: Node, strides: Pair) -> dict[int, Pair] | None:
    """The inputs read pixel by pixel. Empty for a convolution that can take the stride itself."""
    if node.op in op_kinds.CONVOLUTIONS:
        layout = ConvLayout.of(node)
        if not layout.channels_last or {layout.strides, layout.dilations} != {(1, 1)}:
            return None
        if _sampling(rw, node):
            return {0: strides}
        return (
            {} if window_of(node, rw.shape(node.inputs[-1])) and strides[0] == strides[1] else None
        )
    if node.op in _PER_CHANNEL:
        is_pixelwise = node.attr("data_format") == "NHWC" and not node.attr("is_training")
        return {0: strides} if is_pixelwise else None
    if node.op not in op_kinds.ELEMENTWISE | {"Identity"}:
        return None
    slots = {}
    for slot, value in enumerate(node.inputs):
        shape = rw.shape(value)
        if shape is None or len(shape) > 4 or value.dtype not in types.FLOATS:
            return None
        if any(size != 1 for size in shape[-3:-1]):
            if len(shape) < 4:
                return None
            slots[slot] = strides  # An axis that broadcasts still does once it is subsampled.
    return slots or None


def _strided_attrs(rw: Rewriter, conv: Node, strides: Pair) -> dict[str, object]:
    layout, shape = ConvLayout.of(conv), rw.shape(conv.inputs[0])
    window = window_of(conv, rw.shape(conv.inputs[-1])) or (1, 1)
    pads = layout.spatial_pads(window, shape) or []
    padding = replace(layout, strides=strides).padding_attrs(window, shape, pads)
    return {"strides": [1, *strides, 1], **padding}
