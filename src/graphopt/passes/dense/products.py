"""Turns the many spellings of a dense layer into Reshape, MatMul, Reshape."""

import math
from collections.abc import Sequence

from graphopt.analysis import op_kinds
from graphopt.ir import Graph, Node, Value, types
from graphopt.passes.simplify import reshapes
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, rule
from graphopt.rewriting.patterns import Rule
from graphopt.rewriting.recognisers.einsum import contraction_at

_MAX_ROUNDS = 4


def graphs_with_products(context: PassContext) -> list[Graph]:
    return [graph for graph in context.graphs if graph.find(*op_kinds.PRODUCTS)]


def lower_products(context: PassContext, more_rules: Sequence[Rule] = ()) -> None:
    """Also clears away Tensordot's shape arithmetic, which hides the layer in a raw export."""
    rules = [*reshapes.RULES, einsum_as_matmul, batch_as_rows, absorb_transposes, *more_rules]
    # Fresh facts may tell more: a size that is named after a replaced node equals no new one.
    for _ in range(_MAX_ROUNDS):
        if not apply_rules(context, rules, graphs_with_products(context)):
            return


@rule(Op("Einsum", Any("x"), Any("weights"), name="einsum"))
def einsum_as_matmul(rw: Rewriter, einsum: Node, x: Value, weights: Value) -> Value | None:
    labels = contraction_at(rw.scope, einsum)
    if labels is None or labels.batch or x.dtype not in types.FLOATS:
        return None
    left, right, result, _, rows, columns, summed = labels
    is_plain = summed and right in (summed + columns, columns + summed)
    is_plain = is_plain and (left, result) == (rows + summed, rows + columns)
    rw.require(is_plain, "the equation needs more than reshapes to become a matrix product")
    sizes = dict(zip(right, rw.static_shape(weights), strict=True))
    inner, outer = [sizes[label] for label in summed], [sizes[label] for label in columns]
    return _dense(rw, x, weights, inner, outer, transposed=not right.startswith(summed))


@rule(Op(op_kinds.BATCH_MATMULS, Any("x"), Any("weights"), name="product"))
def batch_as_rows(rw: Rewriter, product: Node, x: Value, weights: Value) -> Value | None:
    shape, dtype = rw.shape(weights), product.output().dtype
    if not shape or len(shape) < 2 or set(shape[:-2]) - {1}:
        return None
    if dtype not in types.FLOATS or not x.dtype == weights.dtype == dtype:
        return None
    rw.require(not product.attr("adj_x"), "the rows of the input are transposed")
    rw.require(rw.rank(x) >= len(shape), "the weights have more axes than the input")
    height, width = rw.static_shape(weights)[-2:]
    # A list that holds one matrix becomes a Pack, which copies the matrix on every run.
    while _only_reshapes(rw, weights.node):
        rw.absorb(weights.node, shared=True)
        weights = weights.node.inputs[0]
    if product.attr("adj_y"):
        return _dense(rw, x, weights, [width], [height], transposed=True)
    return _dense(rw, x, weights, [height], [width], transposed=False)


def _only_reshapes(rw: Rewriter, node: Node) -> bool:
    if node.op in op_kinds.RESHAPES:
        return rw.checks_nothing(node)
    return node.op == "Pack" and len(node.inputs) == 1


def _dense(
    rw: Rewriter, x: Value, weights: Value, inner: list[int], outer: list[int], transposed: bool
) -> Value:
    """Sums over the last axes of `x`, which have the sizes `inner`."""
    depth, width = math.prod(inner), math.prod(outer)
    rw.require(depth and width, "the weights are empty")
    leading = slice(-len(inner))
    shape = (*(rw.shape(x) or ())[leading], *outer)
    target: Sequence[int | Value] | None = reshapes.fixed_target(shape)
    # The product checked the summed sizes. A target without -1 can do that for one of them.
    is_sure = list((rw.shape(x) or ())[-len(inner) :]) == inner
    rw.require(is_sure or len(inner) == 1, "the sizes of the summed axes are not fixed")
    if target is None or not is_sure:
        target = [*rw.sizes(x)[leading], *outer]
    matrix_shape = (width, depth) if transposed else (depth, width)
    if rw.shape(weights) != matrix_shape:
        weights = rw.reshape(weights, matrix_shape)
    product = rw.op("MatMul", rw.reshape(x, [-1, depth]), weights, transpose_b=transposed)
    return rw.reshape(product, target)


@rule(Op(op_kinds.MATMULS, name="product"))
def absorb_transposes(rw: Rewriter, product: Node) -> Value | None:
    if product.output().dtype not in types.FLOATS:
        return None
    operands, flags = product.inputs, {}
    for slot, flag in enumerate(op_kinds.transpose_flags(product.op)):
        source = operands[slot].node
        if source.op == "Transpose" and _swaps_last_axes(rw, source):
            rw.absorb(source, shared=True)
            operands[slot], flags[flag] = source.inputs[0], not product.attr(flag)
    return rw.like(product, operands, **flags).output() if flags else None


def _swaps_last_axes(rw: Rewriter, transpose: Node) -> bool:
    order = rw.fact(transpose.inputs[1]).small
    if order is None or len(rw.shape(transpose.inputs[0]) or ()) != order.size:
        return False
    return bool(order.tolist() == [*range(order.size - 2), order.size - 1, order.size - 2])
