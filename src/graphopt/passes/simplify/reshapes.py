"""Cancels transposes and reshapes, and shortens the arithmetic that computes a target shape.

Together these turn Tensordot's chain of shape ops into Reshape, MatMul, Reshape. A reshape
that could reject an input stays, and keeps every size of its target.
"""

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import Dim, Entry
from graphopt.analysis.failures import demand_of, demand_of_target, is_implied
from graphopt.ir import Node, Shape, Value
from graphopt.rewriting import Any, Op, Rewriter, rule

_INNER_RESHAPE = Op(op_kinds.RESHAPES, Any("x"), name="inner", shared=True)


@rule(Op("Transpose", Any("x"), Any("order")))
def drop_idle_transpose(rw: Rewriter, x: Value, order: Value) -> Value | None:
    shape = rw.shape(x)
    return x if shape is not None and rw.fact(order).listed == list(range(len(shape))) else None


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
    if before.shape is None or before.shape != after.shape or not rw.cannot_fail(node):
        return None
    return x if before.sizes == after.sizes or fixed_target(after.shape) is not None else None


@rule(Op(op_kinds.RESHAPES, _INNER_RESHAPE, name="node"))
def merge_reshapes(rw: Rewriter, node: Node, inner: Node, x: Value) -> Value | None:
    if len(inner.output().readers) > 1 and not rw.cannot_fail(inner):
        return None  # It stays anyway, and what is known of later sizes rests on its check.
    if node.op == "Reshape":
        demand = demand_of(rw.scope, node)
        return rw.op("Reshape", x, node.inputs[1]) if is_implied(rw.scope, inner, demand) else None
    target = fixed_target(rw.shape(node.output()))
    if target is None or not rw.cannot_fail(node):
        return None
    demand = demand_of_target(target)
    return rw.reshape(x, target) if is_implied(rw.scope, inner, demand) else None


@rule(Op("Reshape", Any("x"), Any("shape"), name="node"))
def shorten_target_shape(rw: Rewriter, node: Node, x: Value, shape: Value) -> Value | None:
    if rw.fact(shape).constant is not None:
        return None
    target = fixed_target(rw.shape(node.output()))
    if target is not None and rw.cannot_fail(node):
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


@rule(Op("EnsureShape", Op("Reshape", name="reshape", shared=True), name="node"), checked=False)
def drop_idle_shield(rw: Rewriter, node: Node, reshape: Node) -> Value | None:
    """With more known about the sizes, the Reshape may need no shield from Grappler any more."""
    shape = rw.shape(reshape.output())
    is_shield = shape is not None and node.attr("shape") == (None,) * len(shape)
    return reshape.output() if is_shield and rw.cannot_fail(reshape) else None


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
    shorten_target_shape,
    merge_reshapes,
    drop_idle_shield,
]
