"""An Einsum that is one matrix product, batched or not."""

from typing import NamedTuple

from graphopt.analysis.facts import Scope
from graphopt.analysis.subscripts import axis_labels
from graphopt.ir import Node


class Contraction(NamedTuple):
    """Labels, one for each axis. Those under an ellipsis are digits."""

    left: str
    right: str
    result: str
    batch: str
    rows: str
    columns: str
    summed: str


def contraction_at(scope: Scope, einsum: Node) -> Contraction | None:
    """None for an equation that is more than a product, such as a trace."""
    labels = axis_labels(einsum, [scope.of(value) for value in einsum.inputs])
    if labels is None or len(einsum.inputs) != 2:
        return None
    (left, right), result = labels
    summed = "".join(label for label in left if label not in result)
    repeats = any(len(set(term)) < len(term) for term in (left, right, result))
    if repeats or set(summed) != set(right) - set(result):
        return None
    batch = "".join(label for label in result if label in left and label in right)
    rows, columns = ("".join(x for x in result if x not in term) for term in (right, left))
    return Contraction(left, right, result, batch, rows, columns, summed)
