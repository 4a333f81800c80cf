"""Elementwise arithmetic in which plain numbers may stand for constants."""

import numpy as np

from graphopt.ir import Value
from graphopt.rewriting import Rewriter


class Formula:
    """`Formula(rw)("Mul", x, 2)`. A number takes the dtype of the last tensor operand."""

    def __init__(self, rw: Rewriter) -> None:
        self._rw = rw

    def __call__(self, op: str, *operands: Value | float | np.ndarray) -> Value:
        dtype = [operand.dtype for operand in operands if isinstance(operand, Value)][-1]
        rw = self._rw
        return rw.op(op, *(x if isinstance(x, Value) else rw.const(x, dtype) for x in operands))

    def clip(self, x: Value, low: Value | float, high: Value | float) -> Value:
        return self("Maximum", self("Minimum", x, high), low)

    def count_to(self, count: int | Value) -> Value:
        rw = self._rw
        return self("Range", 0, count if isinstance(count, Value) else rw.const(count), 1)

    def expanded(self, x: Value, axis: int) -> Value:
        return self._rw.op("ExpandDims", x, self._rw.const(axis))

    def filled(self, shape: Value, number: float, dtype: str | None) -> Value:
        return self._rw.op("Fill", shape, self._rw.const(number, dtype))

    def gathered(self, x: Value, indices: Value, axis: int = 0) -> Value:
        return self._rw.op("GatherV2", x, indices, self._rw.const(axis))


def may_be_negative(rw: Rewriter, value: Value) -> bool:
    """False for integers that are known numbers from zero up, or the sizes of axes."""
    elements = rw.fact(value).elements or (None,)
    return any(e is None or (isinstance(e, int) and e < 0) for e in elements)
