"""Einsum as a batched matrix product, with transposes and reshapes around it."""

from functools import partial, reduce

from graphopt.ir import Node, Value
from graphopt.rewriting import Rewriter
from graphopt.rewriting.building import Size, combine, transposed
from graphopt.rewriting.recognisers.einsum import Contraction


def as_matrix_product(rw: Rewriter, einsum: Node, labels: Contraction) -> Value | None:
    left, right, result, batch, rows, columns, summed = labels
    a, b = einsum.inputs
    is_flipped = right.endswith(summed)
    last = (columns, summed) if is_flipped else (summed, columns)
    first, second = (
        _grouped(rw, a, left, *batch, rows, summed),
        _grouped(rw, b, right, *batch, *last),
    )
    if batch:
        product = rw.op("BatchMatMulV2", first, second, adj_y=is_flipped)
    else:
        product = rw.op("MatMul", first, second, transpose_b=is_flipped)
    order = batch + rows + columns
    if (len(rows), len(columns)) != (1, 1):
        if any(map(str.isdigit, batch)):
            return None  # Axes under an ellipsis may broadcast.
        sizes = dict(zip(left + right, [*rw.sizes(a), *rw.sizes(b)], strict=True))
        product = rw.reshape(product, [sizes[label] for label in order])
    return _ordered(rw, product, order, result)


def _grouped(rw: Rewriter, value: Value, labels: str, *groups: str) -> Value:
    """With one axis for each group of labels."""
    ordered = _ordered(rw, value, labels, "".join(groups))
    if all(len(group) == 1 for group in groups):
        return ordered
    sizes = dict(zip(labels, rw.sizes(value), strict=True))
    factors: list[list[Size]] = [[sizes[label] for label in group] or [1] for group in groups]
    return rw.reshape(ordered, [reduce(partial(combine, rw, "Mul"), each) for each in factors])


def _ordered(rw: Rewriter, value: Value, labels: str, wanted: str) -> Value:
    return transposed(rw, value, [labels.index(w) for w in wanted])
