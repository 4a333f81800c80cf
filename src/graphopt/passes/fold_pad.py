"""Lets a convolution or a pooling pad its own input, which saves a copy of the tensor."""

from typing import Annotated

from graphopt.analysis.convolution import ConvLayout, Pair, channel_axis, is_grouped, window_of
from graphopt.analysis.op_kinds import DEPTHWISE
from graphopt.ir import Node, Value
from graphopt.passes.convolutions.layer import fixed_pads
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.place import Place, Try

_WINDOWED = ("Conv2D", DEPTHWISE, "MaxPool")
_NEVER_NEGATIVE = ("Relu", "Relu6", "Sigmoid", "Abs", "Square")
_PLACE = Place(
    "fold",
    [Try(0.5, usual=True)],
    {"Pad", "PadV2"},
    serves="export",
    after=["fold-affine"],
    does="fold padding",
)


@register_pass("fold-pad", place=_PLACE)
def fold_pad(
    context: PassContext,
    *,
    explicit: Annotated[bool, "also where the result is not SAME padding"] = True,
    pooling: Annotated[bool, "also into a MaxPool after a ReLU, which XLA may then refuse"] = False,
) -> None:
    """Fold a Pad with zeros into the padding of the convolution that reads it."""
    ops = _WINDOWED if pooling else _WINDOWED[:2]

    @rule(Op(ops, Op(["Pad", "PadV2"], Any("x"), name="pad", shared=True), name="node"))
    def fold_pad_into_window(rw: Rewriter, node: Node, pad: Node, x: Value) -> Value:
        layout, window = ConvLayout.of(node), window_of(node, rw.shape(node.inputs[-1]))
        window = rw.known(window, "the kernel has no fixed size")
        is_spatial = node.op != "MaxPool" or (
            layout.channels_last and node.attr("ksize")[::3] == [1, 1]
        )
        rw.require(is_spatial, "the pooling is not over height and width in NHWC")
        rw.require(all(r.op in ops for r in pad.output().readers), f"{pad.name} has other readers")
        pads = _total_pads(rw, node, pad, layout, window)
        if node.op == "MaxPool":
            # Its own padding never wins the maximum, and nor does a zero beside a rectified value.
            is_rectified = x.node.op in _NEVER_NEGATIVE
            rw.require(is_rectified, "a padded zero may be the largest value in its window")
            rw.absorb(x.node, shared=True)
        fits = all(max(pair) < extent for pair, extent in zip(pads, window, strict=True))
        rw.require(fits or node.op == "Conv2D", "a window would hold nothing but padding")
        padding = layout.padding_attrs(window, rw.shape(x), pads)
        if padding["padding"] == "EXPLICIT":
            rw.require(explicit, "the padding is not SAME")
            _require_explicit_kernel(rw, node, layout)
        return rw.like(node, [x, *node.inputs[1:]], **padding).output()

    apply_rules(context, [fold_pad_into_window])


def _require_explicit_kernel(rw: Rewriter, node: Node, layout: ConvLayout) -> None:
    rw.require(node.op != DEPTHWISE, "oneDNN cannot run a depthwise layer with EXPLICIT padding")
    if node.op == "Conv2D":
        is_plain = layout.dilations == (1, 1) and not is_grouped(node, *map(rw.shape, node.inputs))
        rw.require(is_plain, "with EXPLICIT padding, groups and dilation have no gradient kernel")


def _total_pads(
    rw: Rewriter, node: Node, pad: Node, layout: ConvLayout, window: Pair
) -> list[Pair]:
    amounts = rw.constant(pad.inputs[1])
    if amounts is None or amounts.shape != (4, 2):
        rw.decline("the amount of padding is not a constant")
    if pad.op == "PadV2":
        fill = rw.constant(pad.inputs[2])
        rw.require(fill is not None and not fill.any(), "it pads with something other than zero")
    rw.require(not amounts[[0, channel_axis(node)]].any(), "it pads the batch or the channels")
    own = fixed_pads(rw, layout, window, node.inputs[0])
    added = (amounts[1:3] if layout.channels_last else amounts[2:]).tolist()
    return [(a[0] + b[0], a[1] + b[1]) for a, b in zip(own, added, strict=True)]
