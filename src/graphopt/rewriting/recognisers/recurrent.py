"""A loop that is a plain recurrent layer: a cell that steps through one sequence in order."""

from dataclasses import dataclass

from graphopt.analysis.loops import Loop
from graphopt.analysis.weight_values import WeightValues
from graphopt.ir import Value
from graphopt.ir.traversal import behind_identities
from graphopt.rewriting.recognisers.cells import RecurrentCell, match_cell


@dataclass(frozen=True)
class RecurrentLayer:
    """Loop variables go by position. A sequence is a tensor or a TensorList."""

    cell: RecurrentCell
    counters: list[int]
    sequence: int
    histories: dict[int, bool]
    """The variables that collect the outputs: True for every step's, False for the last one's."""


def match_layer(loop: Loop, weights: WeightValues) -> RecurrentLayer | None:
    if not loop.is_counted or not loop.bounds or (cell := match_cell(loop, weights)) is None:
        return None
    counters = [i for i, step in loop.counters.items() if step == 1 and loop.start(i) == 0]
    sequence = _sequence(loop, cell.step_input, counters)
    if sequence is None or any(b.counter not in counters or b.inclusive for b in loop.bounds):
        return None
    histories = {}
    for index in set(range(len(loop.node.inputs))) - loop.invariants - {*counters, *cell.states}:
        if (keeps_all := _keeps_every_step(loop, index, cell, counters)) is None:
            return None
        histories[index] = keeps_all
    return RecurrentLayer(cell, counters, sequence, histories)


def _sequence(loop: Loop, step_input: Value, counters: list[int]) -> int | None:
    """The loop variable whose rows the steps read in order."""
    node = step_input.node
    takes_row = node.op == "GatherV2" and loop.in_body.of(node.inputs[2]).integer == 0
    if not takes_row and node.op != "TensorListGetItem":
        return None
    rows, position = (loop.variable(value) for value in node.inputs[:2])
    return rows if rows in loop.invariants and position in counters else None


def _keeps_every_step(
    loop: Loop, index: int, cell: RecurrentCell, counters: list[int]
) -> bool | None:
    """False for a variable that keeps the last output only; None for any other."""
    node, scope = loop.next_value(index).node, loop.in_body
    is_list = node.op == "TensorListSetItem"
    if not is_list and node.op != "TensorScatterUpdate":
        return None
    rows, position, item = node.inputs
    if not is_list:
        if item.node.op != "ExpandDims" or scope.of(item.node.inputs[1]).integer != 0:
            return None
        item = item.node.inputs[0]
    if loop.variable(rows) != index or behind_identities(item) != loop.next_value(cell.states[0]):
        return None
    step = position.node.inputs[0] if position.node.op == "Reshape" else position
    if loop.variable(step) in counters:
        return True
    known = scope.of(position).small
    has_one_row = is_list or (scope.shape(rows) or ())[:1] == (1,)
    return False if known is not None and not known.any() and has_one_row else None
