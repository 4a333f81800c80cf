"""Cancels transposes and reshapes, and shortens the arithmetic that computes a target shape.

Together these turn Tensordot's chain of shape ops into Reshape, MatMul, Reshape.
"""

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import Dim, Entry
from graphopt.ir import Node, Shape, Value
from graphopt.rewriting import Any, Op, Rewriter, rule


@rule(Op("Transpose", Any("x"), Any("order")))
def drop_idle_transpose(rw: Rewriter, x: Value, order: Value) -> Value | None:
    axes = rw.fact(order).small
    return x if axes is not None and axes.tolist() == list(range(axes.size)) else None


@rule(Op("Transpose", Op("Transpose", Any("x"), Any("first"), shared=True), Any("second")))
def merge_transposes(rw: Rewriter, x: Value, first: Value, second: Value) -> Value | None:
    inner, outer = rw.fact(first).small, rw.fact(second).small
    if inner is None or outer is None:
        return None
    if not sorted(inner.flat) == sorted(outer.flat) == list(range(inner.size)):
        return None
    return rw.transpose(x, inner[outer].tolist())


@rule(Op(op_kinds.RESHAPES, Any("x"), name="node"))
def drop_idle_reshape(rw: Rewriter, node: Node, x: Value) -> Value | None:
    before, after = rw.fact(x), rw.fact(node.output())
    if before.shape is None or before.shape != after.shape:
        return None
    return x if before.sizes == after.sizes or fixed_target(after.shape) is not None else None


@rule(Op(op_kinds.RESHAPES, Op(op_kinds.RESHAPES, Any("x"), shared=True), name="node"))
def merge_reshapes(rw: Rewriter, node: Node, x: Value) -> Value | None:
    if node.op == "Reshape":
        return rw.op("Reshape", x, node.inputs[1])
    target = fixed_target(rw.shape(node.output()))
    return None if target is None else rw.reshape(x, target)


@rule(Op("Reshape", Any("x"), Any("shape"), name="node"))
def shorten_target_shape(rw: Rewriter, node: Node, x: Value, shape: Value) -> Value | None:
    if rw.fact(shape).constant is not None:
        return None
    if (target := fixed_target(rw.shape(node.output()))) is not None:
        return rw.reshape(x, target)
    entries = rw.fact(shape).entries
    if not entries or shape.node.op == "Shape" or rw.context.ordering(rw.graph).is_gated(node):
        return None
    if _is_direct(shape, entries):
        return None
    sizes: list[int | Value] = []
    for entry in entries:
        if entry is None or (isinstance(entry, Dim) and entry.value.node not in rw.graph):
            return None
        sizes.append(entry if isinstance(entry, int) else rw.size_of(entry.value, entry.axis))
    return rw.reshape(x, sizes) if shape.dtype == "int32" else None


def fixed_target(shape: Shape) -> list[int] | None:
    """A constant that makes Reshape give this shape, with -1 for its one dynamic size."""
    if shape is None or shape.count(None) > 1 or (None in shape and 0 in shape):
        return None
    return [-1 if size is None else size for size in shape]


def _is_direct(shape: Value, entries: tuple[Entry, ...]) -> bool:
    """Whether each dynamic size is already read from the first tensor that has it."""
    if shape.node.op != "Pack":
        return False
    for element, entry in zip(shape.node.inputs, entries, strict=True):
        if isinstance(entry, Dim):
            source = element.node.inputs[0].node if element.node.op == "StridedSlice" else None
            if source is None or source.op != "Shape" or source.inputs != [entry.value]:
                return False
    return True


RULES = [
    drop_idle_transpose,
    merge_transposes,
    drop_idle_reshape,
    merge_reshapes,
    shorten_target_shape,
]
