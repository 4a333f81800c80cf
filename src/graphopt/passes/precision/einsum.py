"""Einsum as a batched matrix product.

On a CPU, Einsum's 16-bit kernels add up in 16 bits and are 5 to 20 times slower than its float32
one. BatchMatMulV2 adds up in float32.
"""

from collections.abc import Container

from graphopt.analysis.subscripts import einsum_labels
from graphopt.ir import Node, Value
from graphopt.rewriting import Op, Rewriter, rule
from graphopt.rewriting.patterns import Rule

Size = int | Value


def einsum_to_matmul(chosen: Container[Node]) -> Rule:
    """An equation that is more than one product, such as a trace, stays an Einsum."""

    @rule(Op("Einsum", name="einsum"))
    def spell_out_einsum(rw: Rewriter, einsum: Node) -> Value | None:
        if einsum not in chosen or len(einsum.inputs) != 2:
            return None
        labels = einsum_labels(einsum, [rw.fact(value) for value in einsum.inputs])
        if labels is None or any(len(set(term)) < len(term) for term in (*labels[0], labels[1])):
            return None
        (left, right), result = labels
        batch = [label for label in result if label in left and label in right]
        rows = [label for label in result if label not in right]
        columns = [label for label in result if label not in left]
        summed = [label for label in left if label not in result]
        if sorted(summed) != sorted(label for label in right if label not in result):
            return None
        a, b = einsum.inputs
        a_sizes = dict(zip(left, rw.sizes(a), strict=True))
        b_sizes = dict(zip(right, rw.sizes(b), strict=True))
        if any(label.isdigit() for label in batch):
            return None  # Axes under an ellipsis may broadcast.
        first = _grouped(rw, a, a_sizes, [*([label] for label in batch), rows, summed])
        second = _grouped(rw, b, b_sizes, [*([label] for label in batch), summed, columns])
        product = rw.op("BatchMatMulV2" if batch else "MatMul", first, second)
        order = [*batch, *rows, *columns]
        if (len(rows), len(columns)) != (1, 1):
            product = rw.reshape(product, [{**a_sizes, **b_sizes}[label] for label in order])
        return _ordered(rw, product, order, list(result))

    return spell_out_einsum


def _grouped(rw: Rewriter, value: Value, sizes: dict[str, Size], groups: list[list[str]]) -> Value:
    """With one axis for each group of labels."""
    value = _ordered(rw, value, list(sizes), [label for group in groups for label in group])
    if all(len(group) == 1 for group in groups):
        return value
    return rw.reshape(value, [_product(rw, [sizes[label] for label in g]) for g in groups])


def _ordered(rw: Rewriter, value: Value, labels: list[str], wanted: list[str]) -> Value:
    return value if labels == wanted else rw.transpose(value, [labels.index(w) for w in wanted])


def _product(rw: Rewriter, sizes: list[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        if isinstance(total, int) and isinstance(size, int):
            total *= size
        elif total == 1:
            total = size
        else:
            total = rw.op("Mul", *(rw.const(s) if isinstance(s, int) else s for s in (total, size)))
    return total
