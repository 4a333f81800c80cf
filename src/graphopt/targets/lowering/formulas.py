"""Small pieces that several lowerings share."""

from graphopt.ir import Value
from graphopt.rewriting import Rewriter
from graphopt.rewriting.building import Size


def clipped(rw: Rewriter, x: Value, low: Value | float, high: Value | float) -> Value:
    return rw.op("Maximum", rw.op("Minimum", x, high), low)


def count_to(rw: Rewriter, count: Size) -> Value:
    return rw.op("Range", 0, count, 1)


def may_be_negative(rw: Rewriter, value: Value) -> bool:
    """False for integers that are known numbers from zero up, or the sizes of axes."""
    elements = rw.fact(value).elements or (None,)
    return any(e is None or (isinstance(e, int) and e < 0) for e in elements)
