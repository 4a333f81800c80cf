"""Windows as shifted slices, and their sums: forms that XLA fuses into one loop."""

import itertools
from collections.abc import Sequence

from graphopt.ir import Value
from graphopt.rewriting import Rewriter


def shifted(
    rw: Rewriter, x: Value, first_axis: int, window: Sequence[int], strides: Sequence[int]
) -> list[Value]:
    """For each position in a sliding window, in row-major order, the elements that it meets.

    The ends count back from the end of each axis, so any size fits.
    """
    slices = []
    for offset in itertools.product(*map(range, window)):
        ends = [0] * first_axis + [at + 1 - size for at, size in zip(offset, window, strict=True)]
        open_ends = sum(1 << axis for axis, end in enumerate(ends) if end == 0)
        bounds = ([0] * first_axis + [*offset], ends, [1] * first_axis + [*strides])
        slices.append(rw.op("StridedSlice", x, *map(rw.const, bounds), end_mask=open_ends))
    return slices


def total(rw: Rewriter, terms: Sequence[Value]) -> Value:
    """A balanced tree, in which the additions do not all wait for one another."""
    if len(terms) == 1:
        return terms[0]
    middle = len(terms) // 2
    return rw.op("AddV2", total(rw, terms[:middle]), total(rw, terms[middle:]))
