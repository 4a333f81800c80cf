"""Turns the many spellings of a product into one MatMul, with reshapes around it."""

from collections.abc import Sequence
from functools import partial, reduce
from string import ascii_uppercase

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import same_size
from graphopt.ir import Graph, Node, Value, types
from graphopt.passes.simplify import reshapes
from graphopt.passes.simplify.reshapes import fixed_target
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, rule
from graphopt.rewriting.building import Size, combine, transposed
from graphopt.rewriting.patterns import Rule
from graphopt.rewriting.recognisers.einsum import Contraction, contraction_at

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
    rw.require(all(rw.static_shape(weights)), "the weights are empty")
    return as_matrix_product(rw, x, weights, labels)


@rule(Op(op_kinds.BATCH_MATMULS, Any("x"), Any("weights"), name="product"))
def batch_as_rows(rw: Rewriter, product: Node, x: Value, weights: Value) -> Value | None:
    shape, dtype = rw.shape(weights), product.output().dtype
    if not shape or len(shape) < 2 or set(shape[:-2]) - {1}:
        return None
    if dtype not in types.FLOATS or not x.dtype == weights.dtype == dtype:
        return None
    rw.require(not product.attr("adj_x"), "the rows of the input are transposed")
    rw.require(rw.rank(x) >= len(shape), "the weights have more axes than the input")
    matrix = rw.static_shape(weights)[-2:]
    rw.require(all(matrix), "the weights are empty")
    # A list that holds one matrix becomes a Pack, which copies the matrix on every run.
    while _only_reshapes(rw, weights.node):
        rw.absorb(weights.node, shared=True)
        weights = weights.node.inputs[0]
    weights = weights if rw.shape(weights) == matrix else rw.reshape(weights, matrix)
    rows, right = ascii_uppercase[: rw.rank(x) - 1], "nk" if product.attr("adj_y") else "kn"
    labels = Contraction(rows + "k", right, rows + "n", "", rows, "n", "k")
    return as_matrix_product(rw, x, weights, labels)


def _only_reshapes(rw: Rewriter, node: Node) -> bool:
    if node.op in op_kinds.RESHAPES:
        return rw.cannot_fail(node)
    return node.op == "Pack" and len(node.inputs) == 1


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
    rank = len(rw.shape(transpose.inputs[0]) or ())
    return rw.fact(transpose.inputs[1]).listed == [*range(rank - 2), rank - 1, rank - 2]


def as_matrix_product(
    rw: Rewriter, a: Value, b: Value, labels: Contraction, batched: str = "BatchMatMulV2"
) -> Value | None:
    left, right, result, batch, rows, columns, summed = labels
    # Once they are merged, the product can only check how many elements they have together.
    own, other = (
        dict(zip(t, rw.fact(v).sizes or (), strict=True)) for v, t in ((a, left), (b, right))
    )
    unsure = [label for label in summed if not same_size(own[label], other[label])]
    rw.require(len(unsure) <= 1, "the sizes of the summed axes are not fixed")
    is_flipped = right.endswith(summed) and not right.startswith(batch + summed)
    first = _grouped(rw, a, left, *batch, rows, summed)
    second = _grouped(rw, b, right, *batch, *(summed, columns)[:: -1 if is_flipped else 1])
    op = batched if batch else "MatMul"
    typed = {"Tout": a.dtype} if op == "BatchMatMulV3" else {}
    product = rw.op(op, first, second, **typed, **{op_kinds.transpose_flags(op)[1]: is_flipped})
    order = batch + rows + columns
    if (len(rows), len(columns)) != (1, 1):
        if any(map(str.isdigit, batch)):
            return None  # Axes under an ellipsis may broadcast.
        sizes = dict(zip(right + left, [*rw.sizes(b), *rw.sizes(a)], strict=True))
        product = _reshaped(rw, product, [sizes[label] for label in order])
    return transposed(rw, product, [order.index(label) for label in result])


def _grouped(rw: Rewriter, value: Value, labels: str, *groups: str) -> Value:
    """With one axis for each group of labels."""
    ordered = transposed(rw, value, [labels.index(label) for label in "".join(groups)])
    if all(len(group) == 1 for group in groups):
        return ordered
    sizes = dict(zip(labels, rw.sizes(value), strict=True))
    factors: list[list[Size]] = [[sizes[label] for label in group] or [1] for group in groups]
    return _reshaped(rw, ordered, [reduce(partial(combine, rw, "Mul"), each) for each in factors])


def _reshaped(rw: Rewriter, value: Value, sizes: list[Size]) -> Value:
    target = fixed_target(tuple(size if isinstance(size, int) else None for size in sizes))
    return rw.reshape(value, sizes if target is None else target)
