"""Keeps the converter from folding a large mean into the next product's bias.

`fold-affine` declines that, since it cancels digits. The converter has no such guard.
"""

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.ir import Node, Value
from graphopt.ir.traversal import post_order
from graphopt.passes.fold_affine.cancellation import MAX_RESPONSE
from graphopt.rewriting import Any, Op, Rewriter, rule

_PRODUCTS = op_kinds.BATCH_MATMULS | op_kinds.ops("MatMul Conv2D DepthwiseConv2dNative")


@rule(Op(("Add", "AddV2", "Sub"), Any("x"), Any("shift")))
def centre_apart(rw: Rewriter, x: Value, shift: Value) -> Value | None:
    """The converter folds no constant that stands on the left of a subtraction."""
    if x.dtype != "float32" or x.node.op in _PRODUCTS or not rw.is_weight(shift):
        return None
    gain = _gain(rw, rw.root.output())
    if not gain or gain * _sizes(rw, shift).max(initial=0) <= MAX_RESPONSE:
        return None
    mean = shift if rw.root.op == "Sub" else rw.const(-np.asarray(rw.weight(shift)))
    return rw.op("Mul", rw.op("Sub", mean, x), rw.const(-1.0))


def _gain(rw: Rewriter, start: Value) -> float:
    """The largest factor with which an element enters a product's sum. Zero if it enters none."""

    def onward(node: Node) -> list[Node]:
        readers = node.output().readers if node.op not in _PRODUCTS else []
        return [
            reader
            for reader in readers
            if reader.op in op_kinds.RESHAPES
            or (reader.op in _PRODUCTS | {"Mul", "RealDiv"} and rw.is_weight(reader.inputs[1]))
        ]

    gains: dict[Node, float] = {}
    for node in post_order([start.node], onward):
        gains[node] = max(map(gains.__getitem__, onward(node)), default=node.op in _PRODUCTS)
        if gains[node] and node.op in _PRODUCTS | {"Mul", "RealDiv"}:
            sizes = _sizes(rw, node.inputs[1])
            gains[node] *= (1 / sizes[sizes > 0] if node.op == "RealDiv" else sizes).max(initial=0)
    return gains[start.node]


def _sizes(rw: Rewriter, weight: Value) -> np.ndarray:
    return np.atleast_1d(np.abs(np.asarray(rw.weight(weight))))
