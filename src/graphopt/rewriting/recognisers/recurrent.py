"""A loop that is a plain recurrent layer: a cell that steps through one sequence in order."""

from dataclasses import dataclass, field

from graphopt.analysis.loops import Loop
from graphopt.analysis.weight_values import WeightValues
from graphopt.ir import Value
from graphopt.ir.traversal import behind_identities
from graphopt.rewriting.recognisers.cells import RecurrentCell, match_cell, unmasked


@dataclass(frozen=True)
class RecurrentLayer:
    """Loop variables go by position. A sequence is a tensor or a TensorList."""

    cell: RecurrentCell
    counters: list[int]
    sequence: int
    histories: dict[int, bool]
    """The variables that collect the outputs: True for every step's, False for the last one's."""
    mask: int | None = None
    """The sequence that tells, for each row, whether a step counts. If not, the states stay."""
    fillers: dict[int, int] = field(default_factory=dict)
    """For each variable that takes the masked outputs: the one whose value a hidden step gives."""


def match_layer(loop: Loop, weights: WeightValues, masked: bool = False) -> RecurrentLayer | None:
    """One with a mask only if `masked`."""
    if not loop.is_counted or not loop.bounds or (cell := match_cell(loop, weights)) is None:
        return None
    counters = [i for i, step in loop.counters.items() if step == 1 and loop.start(i) == 0]
    sequence = _sequence(loop, cell.step_input, counters)
    if sequence is None or any(b.counter not in counters or b.inclusive for b in loop.bounds):
        return None
    choices = [_choice(loop, loop.next_value(index), counters) for index in cell.states]
    mask = choices[0][0] if choices[0] and masked else None
    is_plain = all(unmasked(loop, index) == loop.next_value(index) for index in cell.states)
    if not is_plain and choices != [(mask, index) for index in cell.states]:
        return None
    output, histories, fillers = unmasked(loop, cell.states[0]), {}, {}
    for index in set(range(len(loop.node.inputs))) - loop.invariants - {*counters, *cell.states}:
        item, keeps_all = _written(loop, index, counters) or (loop.next_value(index), None)
        if keeps_all is not None:
            histories[index] = keeps_all
        if mask is None:
            if keeps_all is None or item != output:
                return None
        elif (choice := _choice(loop, item, counters)) is None or choice[0] != mask:
            return None
        elif behind_identities(item.node.inputs[1]) == output:
            fillers[index] = choice[1]
        else:
            return None
    # A hidden step gives either something fixed, or the last output.
    echoes = {cell.states[0], *(i for i, own in fillers.items() if i == own and i not in histories)}
    if not set(fillers.values()) <= loop.invariants | echoes:
        return None
    return RecurrentLayer(cell, counters, sequence, histories, mask, fillers)


def _sequence(loop: Loop, step_input: Value, counters: list[int]) -> int | None:
    """The loop variable whose rows the steps read in order."""
    node = step_input.node
    takes_row = node.op == "GatherV2" and loop.in_body.of(node.inputs[2]).integer == 0
    if not takes_row and node.op != "TensorListGetItem":
        return None
    rows, position = (loop.variable(value) for value in node.inputs[:2])
    return rows if rows in loop.invariants and position in counters else None


def _choice(loop: Loop, value: Value, counters: list[int]) -> tuple[int, int] | None:
    """The mask by which a SelectV2 chooses, and the variable that it takes where that is false."""
    if value.node.op != "SelectV2":
        return None
    step, _, otherwise = map(behind_identities, value.node.inputs)
    if step.node.op == "Tile" and loop.in_body.of(step.node.inputs[1]).listed == [1, 1]:
        step = behind_identities(step.node.inputs[0])
    mask, filler = _sequence(loop, step, counters), loop.variable(otherwise)
    is_column = (loop.in_body.shape(step) or ())[1:] == (1,)
    return (mask, filler) if is_column and mask is not None and filler is not None else None


def _written(loop: Loop, index: int, counters: list[int]) -> tuple[Value, bool] | None:
    """What each step writes into the variable, and whether to a row of its own or the only one."""
    node, scope = loop.next_value(index).node, loop.in_body
    is_list = node.op == "TensorListSetItem"
    if not is_list and node.op != "TensorScatterUpdate":
        return None
    rows, position, item = node.inputs
    if not is_list:
        if item.node.op != "ExpandDims" or scope.of(item.node.inputs[1]).integer != 0:
            return None
        item = item.node.inputs[0]
    if loop.variable(rows) != index:
        return None
    step = position.node.inputs[0] if position.node.op == "Reshape" else position
    if loop.variable(step) in counters:
        return behind_identities(item), True
    known = scope.of(position).small
    has_one_row = is_list or (scope.shape(rows) or ())[:1] == (1,)
    is_last = known is not None and not known.any() and has_one_row
    return (behind_identities(item), False) if is_last else None
