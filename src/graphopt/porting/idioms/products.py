"""Einsum as the batched matrix product that runtimes have fast kernels for."""

from graphopt.analysis.subscripts import einsum_labels
from graphopt.ir import Node, Value, types
from graphopt.passes.no_xla.indexing import transposed
from graphopt.rewriting import Any, Op, Rewriter, rule


@rule(Op("Einsum", Any("left"), Any("right"), name="einsum"))
def einsum_as_batched_product(
    rw: Rewriter, einsum: Node, left: Value, right: Value
) -> Value | None:
    """Attention's products: each operand has one axis of its own, and they sum over one."""
    labels = einsum_labels(einsum, [rw.fact(value) for value in einsum.inputs])
    if labels is None or left.dtype not in types.FLOATS:
        return None
    (first, second), result = labels
    batch = [label for label in result if label in first and label in second]
    summed = [label for label in first if label not in result]
    rows, columns = ([x for x in term if x not in batch + summed] for term in (first, second))
    if not len(rows) == len(columns) == len(summed) == 1 or summed[0] not in second:
        return None
    product = [*batch, *rows, *columns]
    if sorted(product) != sorted(result) or not len(first) == len(second) == len(result):
        return None
    is_flipped = second.endswith(summed[0])
    left = transposed(rw, left, [first.index(label) for label in (*batch, *rows, *summed)])
    last = [*columns, *summed] if is_flipped else [*summed, *columns]
    right = transposed(rw, right, [second.index(label) for label in (*batch, *last)])
    value = rw.op("BatchMatMulV2", left, right, adj_y=is_flipped)
    return transposed(rw, value, [product.index(label) for label in result])
