"""How often a v1 loop runs, read from its condition. `analysis.loops` does so for While."""

import math
from typing import NamedTuple

from graphopt.analysis.facts import Scope
from graphopt.analysis.variables import behind_identities
from graphopt.ir import Node, Value

_ORDERINGS = {
    "Less": (1, False),
    "LessEqual": (1, True),
    "Greater": (-1, False),
    "GreaterEqual": (-1, True),
}
_PASS_THROUGH = ("Identity", "Squeeze", "Reshape", "LoopCond", "Cast")


class Trips(NamedTuple):
    most: int | None
    is_exact: bool
    """Otherwise the loop may stop sooner."""


class _Line(NamedTuple):
    """A scalar's value in iteration i is start + step * i."""

    start: float
    step: float


def frame_trips(scope: Scope, loop_cond: Node) -> Trips:
    counts, is_exact = [], True
    pending = [loop_cond.inputs[0]]
    while pending:
        node = pending.pop().node
        if node.op in _PASS_THROUGH or node.op == "LogicalAnd":
            pending += node.inputs[: 2 if node.op == "LogicalAnd" else 1]
            continue
        sides = [_line(scope, v) for v in node.inputs] if node.op in _ORDERINGS else []
        if not sides or sides[0] is None or sides[1] is None:
            is_exact = False
            continue
        sign, includes_end = _ORDERINGS[node.op]
        gap = sign * (sides[1].start - sides[0].start)
        closing = sign * (sides[0].step - sides[1].step)
        if closing > 0 and math.isfinite(gap / closing):
            steps = math.floor(gap / closing) + 1 if includes_end else math.ceil(gap / closing)
            counts.append(max(steps, 0))
    return Trips(min(counts, default=None), is_exact)


def _line(scope: Scope, value: Value) -> _Line | None:
    value = behind_identities(value)
    merge = value.node
    if merge.op != "Merge" or len(merge.inputs) != 2:
        fixed = _scalar(scope, value)
        return None if fixed is None else _Line(fixed, 0)
    first, later = sorted(merge.inputs, key=lambda v: v.node.op == "NextIteration")
    if later.node.op != "NextIteration":
        return None
    start, step = _scalar(scope, first), _step(scope, merge, later.node.inputs[0])
    return None if start is None or step is None else _Line(start, step)


def _step(scope: Scope, merge: Node, after: Value) -> float | None:
    def is_counter(node: Node) -> bool:
        return node.op == "Switch" and node.inputs[0].node is merge

    node = behind_identities(after).node
    if node.op not in ("Add", "AddV2", "Sub"):
        return 0 if is_counter(node) else None
    for counter, amount in (node.inputs, node.inputs[::-1])[: 1 if node.op == "Sub" else 2]:
        step = _scalar(scope, amount)
        if step is not None and is_counter(behind_identities(counter).node):
            return -step if node.op == "Sub" else step
    return None


def _scalar(scope: Scope, value: Value) -> float | None:
    array = scope.of(value).small
    is_number = array is not None and array.size == 1 and array.dtype.kind in "iuf"
    return float(array.item()) if array is not None and is_number else None
