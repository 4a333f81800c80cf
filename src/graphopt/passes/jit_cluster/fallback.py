"""Keeps a compiled loop from the calls in which it takes no step.

XLA compiles the body even then, and fails if the body does not suit the sizes.
"""

from graphopt.analysis.loops import Loop
from graphopt.ir import Value
from graphopt.rewriting.building import Builder
from graphopt.rewriting.outlining import Piece


def first_step_test(loop: Loop, piece: Piece) -> list[tuple[str, Value | int, Value | int]] | None:
    """The comparisons that let the loop start. None if they need something inside the piece."""

    tests = [
        ("LessEqual" if b.inclusive else "Less", loop.outside(b.counter), loop.limit_outside(b))
        for b in loop.bounds
    ]
    values = [value for test in tests for value in test[1:] if isinstance(value, Value)]
    return tests if values and piece.members.isdisjoint(v.node for v in values) else None


def loop_starts(loop: Loop, piece: Piece) -> Value:
    """Add the nodes that tell whether the loop takes a step."""
    build = Builder(loop.node)
    result = None
    for op, *operands in first_step_test(loop, piece) or ():
        if any(isinstance(value, Value) for value in operands):
            test = build.op(op, *operands)
            result = build.op("LogicalAnd", result, test) if result else test
    assert result is not None
    return result
