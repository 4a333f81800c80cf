"""NCHW ops, which most CPU kernels refuse, as NHWC ops. The transposes between them cancel."""

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.ir import Node, Value
from graphopt.passes.simplify.reshapes import drop_idle_transpose, merge_transposes
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.place import Place

# A letter for each input, and after ">" for the first output: an Image, a Shape vector, or other.
_ROLES = op_kinds.by_op(
    {
        "I>I": "Conv2D Conv3D DepthwiseConv2dNative MaxPool AvgPool MaxPool3D AvgPool3D BiasAdd "
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 DepthToSpace SpaceToDepth",
        "ISS>I": "MaxPoolV2",
        "S-I>I": "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
        "I-I>-": "Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter",
        "III>I": "MaxPoolGrad MaxPool3DGrad",
        "SI>I": "AvgPoolGrad AvgPool3DGrad",
        "II>I": "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3",
        "I>-": "BiasAddGrad",
    }
)
_RUN_ANYWHERE = ("BiasAdd", "FusedBatchNorm")
_ELEMENTWISE = op_kinds.UNARY | op_kinds.BINARY | op_kinds.ops("Identity StopGradient AddN")


@register_pass("channels-last", place=Place("port", after=["lower-xla"]))
def channels_last(context: PassContext) -> None:
    """Run NCHW convolutions, pooling and batch norm as NHWC, and cancel the transposes."""
    graphs = [graph for graph in context.graphs if any(map(needs_channels_last, graph))]
    apply_rules(context, _RULES, graphs)


def needs_channels_last(node: Node) -> bool:
    return _is_channels_first(node) and not node.op.startswith(_RUN_ANYWHERE)


def _is_channels_first(node: Node) -> bool:
    return node.op in _ROLES and node.attr("data_format") in ("NCHW", "NCDHW")


@rule(Op(_ROLES, name="node"))
def to_channels_last(rw: Rewriter, node: Node) -> list[Value] | None:
    if not _is_channels_first(node):
        return None
    if not needs_channels_last(node) and _moved(rw, node.inputs[0]) is None:
        return None
    old_format = node.attr("data_format")
    rank = rw.rank(node.inputs[0]) if node.op.startswith("BiasAdd") else len(old_format)
    order = [0, *range(2, rank), 1]
    attrs: dict[str, object] = {"data_format": f"N{old_format[2:]}C"}
    for name in ("strides", "ksize", "dilations", "explicit_paddings"):
        if sizes := node.attr(name):
            attrs[name] = np.reshape(sizes, (rank, -1))[order].ravel().tolist()
    input_roles, output_role = _ROLES[node.op].split(">")
    inputs = node.inputs
    for slot, role in enumerate(input_roles):
        if role == "I":
            inputs[slot] = rw.transpose(inputs[slot], order)
        elif role == "S":
            inputs[slot] = rw.op("GatherV2", inputs[slot], rw.const(order), 0)
    first, *rest = rw.like(node, inputs, **attrs).outputs
    if node.name not in rw.graph.pinned:  # Batch norm leaves its unused outputs undefined.
        del rest[max((port for port, _, _ in rw.graph.data_edges(node)), default=0) :]
    return [_to_channels_first(rw, first, rank) if output_role == "I" else first, *rest]


@rule(Op(_ELEMENTWISE, name="node"))
def sink_below_elementwise(rw: Rewriter, node: Node) -> Value | None:
    sources = [_moved(rw, value) for value in node.inputs]
    rank = next((rw.rank(source) for source in sources if source is not None), None)
    if rank is None or rw.shape(node.output()) is None or rw.rank(node.output()) != rank:
        return None
    if node.op == "Identity" and node.name in rw.graph.pinned:
        return None
    inputs = []
    for value, source in zip(node.inputs, sources, strict=True):
        if source is not None and rw.rank(source) == rank:
            inputs.append(source)
        elif (broadcast := _broadcast_operand(rw, value, rank)) is not None:
            inputs.append(broadcast)
        else:
            return None
    return _to_channels_first(rw, rw.like(node, inputs).output(), rank)


@rule(Op("ConcatV2", name="node"))
def sink_below_concat(rw: Rewriter, node: Node) -> Value | None:
    *parts, axis = node.inputs
    sources = [source for part in parts if (source := _moved(rw, part)) is not None]
    if len(sources) < len(parts) or (known := rw.constant(axis)) is None:
        return None
    rank = rw.rank(sources[0])
    joined = rw.op("ConcatV2", sources, rw.const(_back(rank)[int(known)]))
    return _to_channels_first(rw, joined, rank)


@rule(Op(["Pad", "PadV2", "MirrorPad"], Any("x"), Any("amounts"), name="node"))
def sink_below_pad(rw: Rewriter, node: Node, x: Value, amounts: Value) -> Value | None:
    source, known = _moved(rw, x), rw.constant(amounts)
    if source is None or known is None:
        return None
    pads = rw.const(known[np.argsort(_back(len(known)))])
    padded = rw.like(node, [source, pads, *node.inputs[2:]]).output()
    return _to_channels_first(rw, padded, len(known))


@rule(Op(op_kinds.REDUCTIONS, Any("x"), Any("axes"), name="node"))
def sink_below_reduction(rw: Rewriter, node: Node, x: Value, axes: Value) -> Value | None:
    source, known = _moved(rw, x), rw.constant(axes)
    if source is None or known is None:
        return None
    back = _back(rw.rank(source))
    reduced = [back[axis] for axis in known.flat]
    result = rw.like(node, [source, rw.const(reduced, axes.dtype)]).output()
    kept = [axis for axis in back if node.attr("keep_dims") or axis not in reduced]
    return rw.transpose(result, [sorted(kept).index(axis) for axis in kept])


def _back(rank: int) -> list[int]:
    """The transposition from channels last to channels first."""
    return [0, rank - 1, *range(1, rank - 1)]


def _to_channels_first(rw: Rewriter, x: Value, rank: int) -> Value:
    return rw.transpose(x, _back(rank))


def _moved(rw: Rewriter, value: Value) -> Value | None:
    """The channels-last tensor that `value` is the channels-first view of."""
    node = value.node
    if node.op != "Transpose" or node.name in rw.graph.fed:
        return None
    source, order = node.inputs[0], rw.fact(node.inputs[1]).listed or []
    if len(order) < 3 or order != _back(len(order)) or rw.shape(source) is None:
        return None
    rw.absorb(node, shared=True)
    return source


def _broadcast_operand(rw: Rewriter, value: Value, rank: int) -> Value | None:
    """A scalar or a vector along one axis, which moves by a reshape."""
    shape = rw.shape(value)
    if shape is None or sum(size != 1 for size in shape) > 1:
        return None
    if not shape:
        return value
    sizes = [1] * (rank - len(shape)) + [-1 if size is None else size for size in shape]
    return rw.reshape(value, [sizes[0], *sizes[2:], sizes[1]])


_RULES = [
    to_channels_last,
    drop_idle_transpose,
    merge_transposes,
    sink_below_elementwise,
    sink_below_concat,
    sink_below_pad,
    sink_below_reduction,
]
