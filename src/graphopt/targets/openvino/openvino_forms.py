"""What OpenVINO gets wrong or runs slowly, on top of all that ONNX needs spelled out."""

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import reachable
from graphopt.rewriting import Any, Op, PassContext, Place, Rewriter, register_pass, rule
from graphopt.targets.lowering.applying import lower
from graphopt.targets.lowering.quantising import KeepRanges
from graphopt.targets.onnx.onnx_forms import onnx_forms

OPENVINO_FORMS = "openvino-forms"
_SHIFTS = op_kinds.ops("Add AddV2 Sub Neg Identity")
_STEPS = op_kinds.ops("Floor Ceil Round Rint")
_NARROW = ("int8", "uint8", "int16", "uint16")


@rule(Op(["Div", "RealDiv", "FloorDiv"], Any("x"), Any("y"), name="node"))
def divide_before_rounding(rw: Rewriter, node: Node, x: Value, y: Value) -> Value | None:
    """OpenVINO multiplies by a constant's reciprocal, so that 41.0 // 41 is 0."""
    if x.dtype not in types.FLOATS or not rw.is_weight(y) or rw.is_weight(x):
        return None
    if node.op != "FloorDiv" and not _is_rounded(node):
        return None
    # This is y, but no constant.
    return rw.like(node, [x, rw.op("Maximum", rw.op("Minimum", x, y), y)]).output()


def _is_rounded(quotient: Node) -> bool:
    def readers(node: Node) -> list[Node]:
        return node.output().readers if node is quotient or node.op in _SHIFTS else []

    return any(
        node.op in _STEPS or (node.op == "Cast" and "int" in node.attr("DstT"))
        for node in reachable([quotient], readers)
    )


@rule(Op(["Div", "FloorDiv", "TruncateDiv"], Any("x"), name="node"))
def divide_narrow_integers(rw: Rewriter, node: Node, x: Value) -> Value | None:
    """Their quotient would be rounded to the nearest."""
    if x.dtype not in _NARROW:
        return None
    return rw.cast(rw.op(node.op, *(rw.cast(value, "int32") for value in node.inputs)), x.dtype)


@rule(Op("GatherV2", Op("GatherV2", Any("x"), name="rows", shared=True), name="columns"))
def subsample_by_pooling(rw: Rewriter, columns: Node, rows: Node, x: Value) -> Value | None:
    """A Gather has OpenVINO change the image's layout and back, where pooling keeps it."""
    shape = rw.shape(x) or ()
    if x.dtype != "float32" or len(shape) != 4:
        return None
    strides = [_stride(rw, rows, 1, shape[1]), _stride(rw, columns, 2, shape[2])]
    if None in strides:
        return None
    return rw.op("AvgPool", x, ksize=[1] * 4, strides=[1, *strides, 1], padding="VALID")


def _stride(rw: Rewriter, gather: Node, axis: int, size: int | None) -> int | None:
    """If it takes every n-th entry of that axis."""
    indices, along = map(rw.constant, gather.inputs[1:])
    if size is None or indices is None or along != axis or gather.attr("batch_dims"):
        return None
    step = int(indices[1]) if indices.ndim == 1 and len(indices) > 1 else 0
    return step if step > 0 and np.array_equal(indices, range(0, size, step)) else None


@register_pass(OPENVINO_FORMS, use="inference", place=Place("finish"))
def openvino_forms(context: PassContext, *, keep_ranges: KeepRanges = False) -> None:
    """Do what onnx-forms does, and spell out the divisions that OpenVINO gets wrong."""
    lower(context, [divide_narrow_integers, subsample_by_pooling])
    onnx_forms(context, keep_ranges=keep_ranges)
    lower(context, [divide_before_rounding])
