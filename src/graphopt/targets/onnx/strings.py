"""Lookups and comparisons of strings, through ONNX's LabelEncoder."""

import numpy as np

from graphopt.analysis.facts import Facts
from graphopt.ir import Node, Value
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.targets.lowering import tables
from graphopt.targets.onnx.cuts import Cut, Inliner
from graphopt.targets.onnx.writer import Writer

ML_OPSET = ("ai.onnx.ml", 2)


@rule(Op(["Equal", "NotEqual"], name="node"), checked=False)
def compare_by_looking_up(rw: Rewriter, node: Node) -> Value | None:
    """ONNX compares strings only from version 19 on."""
    for text, other in (node.inputs, node.inputs[::-1]):
        known = rw.constant(other) if other.dtype == "string" else None
        if known is not None:
            keys, places = np.unique(known, return_inverse=True)
            wanted = places.reshape(known.shape).astype(np.int32)
            return rw.op(node.op, tables.position(rw, keys, text), wanted)
    return None


@rule(Op("AsString", Any("x"), name="node"))
def refuse_formatting(rw: Rewriter, node: Node, x: Value) -> None:
    """ONNX's Cast has one way to write a number, which is TensorFlow's only for integers."""
    rw.require("int" in (x.dtype or "") and node.attr("width") < 0, "it formats a number")


def lookup_cut(_: Facts, node: Node) -> Cut | None:
    if (keys := tables.own_keys(node)) is None:
        return None

    def write(writer: Writer, _: Inliner, inputs: list[str], outputs: list[str]) -> None:
        table = {"keys_strings": keys.tolist() or [b""], "values_int64s": range(len(keys) or 1)}
        writer.node(
            "LabelEncoder", inputs, outputs, domain=ML_OPSET[0], default_int64=len(keys), **table
        )

    return Cut([node.inputs[1]], node.outputs, write)
