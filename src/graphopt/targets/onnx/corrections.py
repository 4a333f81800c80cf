"""Overrules tf2onnx where ONNX has the right op and tf2onnx picks another. Runs in a worker."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

_ARRANGING = {"ConcatV2", "StridedSlice", "ExpandDims", "Identity", "Reshape"}


def choose_ops(graph: Any, _: list[Any]) -> list[Any]:
    """A rewriter of tf2onnx's, which runs before its handlers."""
    from onnx import TensorProto

    floats = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
    for node in list(graph.get_nodes()):
        if node.type not in ("Select", "SelectV2", "FloorMod", "Mod", "TopKV2"):
            continue
        is_float = graph.get_dtype(node.output[0]) in floats
        if node.type.startswith("Select"):
            # Otherwise it multiplies both sides by masks, and the other side's NaN comes through.
            node.set_attr("handles_nan", int(is_float))
        elif node.type == "TopKV2":
            if graph.get_dtype(node.output[0]) in (TensorProto.INT32, TensorProto.INT64):
                _rank_integers(graph, node)
        elif node.type == ("Mod" if is_float else "FloorMod"):
            # ONNX's Mod floors integers and truncates floats. Lowering has left only those two.
            node.type, node.skip_conversion = "Mod", True
            node.set_attr("fmod", int(is_float))
    return list(graph.get_nodes())


def _rank_integers(graph: Any, node: Any) -> None:
    """tf2onnx would rank them as float32."""
    from onnx import TensorProto

    one = graph.make_const(f"{node.name}/one", np.array([1], np.int64)).output[0]
    count = graph.make_node("Cast", [node.input[1]], {"to": TensorProto.INT64}).output[0]
    count = graph.make_node("Reshape", [count, one]).output[0]
    values, indices = graph.make_node("TopK", [node.input[0], count], output_count=2).output
    indices = graph.make_node("Cast", [indices], {"to": graph.get_dtype(node.output[1])}).output[0]
    for old, new in zip(node.output, (values, indices), strict=True):
        graph.replace_all_inputs(old, new)
    graph.remove_node(node.name)


def set_groups(original: Any, converted: Any) -> None:
    """tf2onnx counts them in two dimensions only."""
    for op in original.get_operations():
        if op.type == "Conv3D" and (node := converted.get_node_by_name(op.name)):
            x, kernel = (tensor.shape for tensor in op.inputs)
            channels = x[-1 if op.get_attr("data_format") == b"NDHWC" else 1]
            if channels and kernel[-2]:
                node.set_attr("group", channels // kernel[-2])


@contextlib.contextmanager
def sound_rewriters() -> Iterator[None]:
    """Without the patterns that tf2onnx matches too eagerly.

    It reads any `reshape(x, [shape(y)[0], -1])` as flattening `x`, and drops a convolution's own
    padding when it folds a Pad in, which ONNX Runtime does rightly by itself. It takes a
    placeholder of unknown rank for a scalar.
    """
    from tf2onnx import shape_inference, tfonnx
    from tf2onnx.rewriter import conv_dilations_rewriter

    infer = shape_inference.infer_shape_for_op
    with (
        mock.patch.multiple(tfonnx, rewrite_flatten=_unchanged, rewrite_conv2d_with_pad=_unchanged),
        mock.patch.object(conv_dilations_rewriter, "determine_pad_mode", _dilation_padding),
        mock.patch.object(
            shape_inference, "infer_shape_for_op", lambda op: op.type != "Placeholder" and infer(op)
        ),
    ):
        yield


def _unchanged(_: Any, nodes: list[Any]) -> list[Any]:
    return nodes


def _dilation_padding(paddings: Any) -> str | None:
    """VALID if a SpaceToBatchND only fills up its blocks. tf2onnx looks at one amount alone."""
    pending = [paddings]
    while pending:
        node = pending.pop()
        if node.type in ("Pack", "Add", "AddV2"):
            pending += node.inputs
        elif node.type in _ARRANGING:
            pending += node.inputs[:-1] if node.type == "ConcatV2" else node.inputs[:1]
        elif node.type != "FloorMod" and (not node.is_const() or np.any(node.get_tensor_value())):
            return None
    return "VALID"
