"""One formula for each family of ops: the arithmetic and the bytes of one run."""

from graphopt.cost.formulas import (  # noqa: F401 (they register their formulas)
    convolutions,
    elementwise,
    movement,
    products,
    reductions,
)
from graphopt.cost.formulas.work import BOOKKEEPING, FORMULAS, Work
from graphopt.cost.ops import FlatOp

__all__ = ["FORMULAS", "Work", "work_of"]


def work_of(op: FlatOp) -> Work | None:
    """None when the op has no formula, or shapes that its formula cannot read."""
    if op.outputs and op.output.view_of is not None:
        return BOOKKEEPING
    if op.type not in FORMULAS:
        return None
    try:
        return FORMULAS[op.type](op)
    except (ValueError, IndexError, KeyError, TypeError, ZeroDivisionError):
        return None
