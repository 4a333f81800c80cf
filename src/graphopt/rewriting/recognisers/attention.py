"""Scaled dot-product attention over several heads."""

from typing import NamedTuple

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import same_size
from graphopt.analysis.facts import Scope
from graphopt.ir import Node, Value
from graphopt.rewriting.patterns import Any, Op, bindings
from graphopt.rewriting.recognisers.polynomials import scalar

_HEADS_FIRST, _KEYS_LAST = [0, 2, 1, 3], [0, 2, 3, 1]
_MIXED = Op(op_kinds.BATCH_MATMULS, Op("Softmax", Any("scores")), Any("values"), name="mix")


class Attention(NamedTuple):
    """Queries, keys, values and the result are `[batch, tokens, heads, width]`."""

    queries: Value
    keys: Value
    values: Value
    scale: float
    shift: Value | None
    """A mask or a bias that is added to the scores, times `sign`."""
    sign: int


def attention_at(scope: Scope, end: Node) -> Attention | None:
    mixed = _before_transpose(scope, end.output(), _HEADS_FIRST) if end.op == "Transpose" else None
    parts = next(bindings(_MIXED, mixed), None) if mixed else None
    if parts is None or parts["mix"].attr("adj_x") or parts["mix"].attr("adj_y"):
        return None
    values = _before_transpose(scope, parts["values"], _HEADS_FIRST)
    for scores, shift, sign in _shifts(parts["scores"]) if values else ():
        found = _scored(scope, scores)
        if found and values and _fit(scope, found[0], found[1], values):
            return Attention(found[0], found[1], values, found[2], shift, sign)
    return None


def _shifts(scores: Value) -> list[tuple[Value, Value | None, int]]:
    node, inputs = scores.node, scores.node.inputs
    if node.op in op_kinds.ADDS:
        return [(inputs[0], inputs[1], 1), (inputs[1], inputs[0], 1)]
    return [(inputs[0], inputs[1], -1)] if node.op == "Sub" else [(scores, None, 1)]


def _scored(scope: Scope, scores: Value) -> tuple[Value, Value, float] | None:
    scores, scale = _unscaled(scope, scores)
    product = scores.node
    if product.op not in op_kinds.BATCH_MATMULS or product.attr("adj_x"):
        return None
    (left, first), (right, second) = (_unscaled(scope, value) for value in product.inputs)
    queries = _before_transpose(scope, left, _HEADS_FIRST)
    keys = _before_transpose(scope, right, _HEADS_FIRST if product.attr("adj_y") else _KEYS_LAST)
    return (queries, keys, scale * first * second) if queries and keys else None


def _unscaled(scope: Scope, value: Value) -> tuple[Value, float]:
    node, inputs = value.node, value.node.inputs
    if node.op == "Mul" or node.op in op_kinds.DIVISIONS:
        for x, other in [inputs, inputs[::-1]][: 1 + (node.op == "Mul")]:
            if factor := scalar(scope, other):
                return x, factor if node.op == "Mul" else 1 / factor
    return value, 1.0


def _before_transpose(scope: Scope, value: Value, order: list[int]) -> Value | None:
    node = value.node
    fits = node.op == "Transpose" and scope.of(node.inputs[1]).listed == order
    return node.inputs[0] if fits else None


def _fit(scope: Scope, *operands: Value) -> bool:
    """Whether their heads are fixed, and none is broadcast."""
    queries, keys, values = (scope.of(value).sizes or (None,) * 4 for value in operands)
    is_fixed = all(isinstance(n, int) and n for sizes in (queries, keys, values) for n in sizes[2:])
    is_alike = queries[2:] == keys[2:] and queries[2] == values[2]
    return is_fixed and is_alike and all(same_size(queries[0], s[0]) for s in (keys, values))
