"""Arithmetic on sizes, done now where they are fixed and in the graph where they are not."""

import operator
from collections.abc import Sequence
from typing import TypeAlias

from graphopt.ir import Value
from graphopt.rewriting import Rewriter

Size: TypeAlias = int | Value

_OPERATORS = {
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
}


def tensor(rw: Rewriter, size: Size) -> Value:
    return size if isinstance(size, Value) else rw.const(size)


def combine(rw: Rewriter, op: str, first: Size, second: Size) -> Size:
    if isinstance(first, int) and isinstance(second, int):
        return int(_OPERATORS[op](first, second))
    return rw.op(op, tensor(rw, first), tensor(rw, second))


def with_batch(rw: Rewriter, x: Value, rest: Sequence[Size]) -> list[Size]:
    """A shape with the batch size of `x`, left for Reshape to work out where it can."""
    if all(isinstance(size, int) and size for size in rest):
        return [-1, *rest]
    return [rw.sizes(x)[0], *rest]
