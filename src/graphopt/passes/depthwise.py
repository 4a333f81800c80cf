"""Grouped convolutions with one channel in each group, on the kernel made for them."""

from functools import partial

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.convolution import ConvLayout, channel_axis
from graphopt.ir import Graph, Node, Value, interface, types
from graphopt.ir.node import INTERFACE_OPS
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.building import combine
from graphopt.rewriting.inlining import inline_call, why_call_stays
from graphopt.rewriting.place import Place, Try
from graphopt.rewriting.specialising import specialise_where

_GLUE = (
    INTERFACE_OPS
    | op_kinds.RESHAPES
    | op_kinds.ops("Const Identity NoOp ReadVariableOp SpaceToBatchND BatchToSpaceND Pad Cast")
    | op_kinds.ops("Transpose")
)
_PLACE = Place(
    "open",
    [Try(0.9, usual=True)],
    {"Conv2D"},
    serves="any",
    after=["drop-training", "channels-last"],
    does="use the depthwise kernel",
)


@register_pass("depthwise", place=_PLACE)
def depthwise(context: PassContext) -> None:
    """Run each convolution whose groups equal its channels as DepthwiseConv2dNative, without
    the XLA wrapper that Keras puts around it."""
    specialise_where(context, ["Conv2D"], partial(_needs_caller, context))
    graphs = context.graphs
    apply_rules(context, [grouped_to_depthwise, volumetric], graphs)
    changed = {site.function for site in context.report.applied_sites}
    with context.editing():
        for function in graphs:
            if function.is_function and function.name in changed and _only_convolves(function):
                _unwrap(context, function, graphs)


@rule(Op("Conv2D", Any("x"), Any("kernel"), name="conv"))
def grouped_to_depthwise(rw: Rewriter, conv: Node, x: Value, kernel: Value) -> Value | None:
    layout = ConvLayout.of(conv)
    if not _may_be_grouped(rw, conv):
        return None
    height, width, per_group, filters = rw.static_shape(kernel)
    channels = rw.static_dim(x, channel_axis(conv) % 4)
    rw.require(per_group == 1, f"each group reads {per_group} channels")
    rw.require(channels and filters % channels == 0, "the filters do not divide into the groups")
    rw.require(layout.channels_last, "the CPU has no depthwise kernel for NCHW")
    rw.require(x.dtype in types.FLOATS, f"there is no depthwise kernel for {x.dtype}")
    weights = rw.reshape(kernel, [height, width, channels, filters // channels])
    stride = _common_stride(rw, x, layout, (height, width))
    if layout.dilations != (1, 1):
        rw.require(stride == 1, "the depthwise kernel cannot combine a stride with dilation")
        return _dilated(rw, x, weights, layout, (height, width))
    padding = conv.pick("padding", "explicit_paddings")
    return rw.op(op_kinds.DEPTHWISE, x, weights, strides=[1, stride, stride, 1], **padding)


@rule(Op("Conv3D", name="conv"))
def volumetric(rw: Rewriter, conv: Node) -> None:
    rw.require(
        not _may_be_grouped(rw, conv), "TensorFlow has no three-dimensional depthwise kernel"
    )


def _may_be_grouped(rw: Rewriter, conv: Node) -> bool:
    x, kernel = (rw.shape(value) or (None,) * 4 for value in conv.inputs)
    channels, per_group = x[channel_axis(conv)], kernel[-2]
    return per_group in (None, 1) if channels is None else per_group != channels


def _common_stride(rw: Rewriter, x: Value, layout: ConvLayout, window: tuple[int, int]) -> int:
    """The kernel takes one stride. An axis of one element, as in Conv1D, accepts any."""
    sizes = (rw.shape(x) or ())[1:3]
    strides = {
        stride
        for stride, size, extent, pads in zip(
            layout.strides, sizes, window, layout.explicit, strict=True
        )
        if (size, extent, pads) != (1, 1, (0, 0))
    }
    rw.require(len(strides) <= 1, "the depthwise kernel needs equal strides")
    return strides.pop() if strides else 1


def _dilated(
    rw: Rewriter, x: Value, weights: Value, layout: ConvLayout, window: tuple[int, int]
) -> Value:
    """The CPU kernels refuse `dilations` or get its gradient wrong, so space goes to batch."""
    pads: list[int | Value] = []
    crops: list[int | Value] = []
    for axis, (size, rate) in enumerate(zip(rw.sizes(x)[1:3], layout.dilations, strict=True)):
        before, after = layout.pads(axis, window[axis]) or (0, 0)
        fill = combine(rw, "FloorMod", combine(rw, "Sub", -before - after, size), rate)
        pads += [before, combine(rw, "AddV2", fill, after)]
        crops += [0, fill]
    block = rw.const(layout.dilations)
    tiles = rw.op("SpaceToBatchND", x, block, rw.reshape(rw.vector(pads), [2, 2]))
    result = rw.op(op_kinds.DEPTHWISE, tiles, weights, strides=[1, 1, 1, 1], padding="VALID")
    return rw.op("BatchToSpaceND", result, block, rw.reshape(rw.vector(crops), [2, 2]))


def _needs_caller(context: PassContext, conv: Node) -> bool:
    """Whether the function's callers disagree about the convolution's channels or kernel."""
    x, kernel = (context.facts.of(value).shape for value in conv.inputs)
    if not kernel or None in kernel:
        return True
    return kernel[-2:-1] == (1,) and (not x or x[channel_axis(conv)] is None)


def _only_convolves(function: Graph) -> bool:
    return len(function.find(op_kinds.DEPTHWISE)) == 1 and all(
        node.op in _GLUE
        or node.op == op_kinds.DEPTHWISE
        or (node.outputs and all(value.dtype in types.INDEX_TYPES for value in node.outputs))
        for node in function
    )


def _unwrap(context: PassContext, function: Graph, editable: list[Graph]) -> None:
    """XLA ran the grouped form, and is several times slower than the depthwise kernel."""
    program = context.program
    sites = [n for n in context.facts.calls.callers[function] if calls.callee(program, n)]
    wrapped = [call for call in sites if calls.must_compile(program, call)]
    if calls.header_flag(function, calls.MUST_COMPILE):
        interface.unmark(function, *calls.COMPILE_MARKS)
    for call in wrapped:
        call.drop_attrs(*calls.COMPILE_MARKS)
        if call.graph in editable and not why_call_stays(context, call, function):
            inline_call(context, call, function)
