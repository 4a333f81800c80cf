"""How large an integer input may be, judging by the tables that it indexes."""

from collections.abc import Iterator

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.facts import Facts
from graphopt.ir import Node, Value
from graphopt.ir.traversal import reachable

_KEEPS_VALUES = op_kinds.RESHAPES | op_kinds.ops(
    "Identity Cast Transpose StridedSlice Slice Tile ConcatV2 Pad SelectV2"
)


def index_limit(facts: Facts, value: Value) -> int | None:
    """The rows of the smallest table that `value` looks up; None when it indexes none."""

    def onward(current: Value) -> Iterator[Value]:
        for reader, slot in current.node.graph.uses(current):
            if reader.op in _KEEPS_VALUES:
                yield reader.output()
            elif (function := calls.callee(facts.program, reader)) is not None:
                yield from (argument.output() for argument in function.arguments[slot : slot + 1])

    limits = [
        rows
        for current in reachable([value], onward)
        for reader, slot in current.node.graph.uses(current)
        if slot == 1 and (rows := _rows(facts, reader))
    ]
    return min(limits, default=None)


def _rows(facts: Facts, node: Node) -> int | None:
    if node.op not in ("Gather", "GatherV2", "ResourceGather") or node.attr("batch_dims"):
        return None
    table = facts.of(node.inputs[0])
    shape = table.handle.shape if table.handle else table.shape
    axis = facts.of(node.inputs[2]).small if node.op == "GatherV2" else 0
    return shape[0] if shape and axis is not None and axis == 0 else None
