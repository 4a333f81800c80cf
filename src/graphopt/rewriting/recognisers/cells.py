"""Reads the weights of a recurrent cell out of a loop's body.

Libraries join and split the gates' products in many ways. Each gate is an affine function of the
input and the state all the same, so that function is worked out, instead of matching the ops.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.evaluate import evaluate
from graphopt.analysis.facts import Scope
from graphopt.analysis.loops import Loop
from graphopt.analysis.weight_values import WeightValues
from graphopt.ir import Node, Value
from graphopt.ir.traversal import behind_identities, post_order
from graphopt.rewriting.patterns import Any, Op, bindings

_NEXT_MEMORY = Op(
    op_kinds.ADDS,
    Op("Mul", Op("Sigmoid", Any("forget")), Any("memory")),
    Op("Mul", Op("Sigmoid", Any("enter")), Op("Tanh", Any("candidate"))),
    name="next_memory",
)
_LSTM = Op("Mul", Op("Sigmoid", Any("leave")), Op("Tanh", _NEXT_MEMORY))
_UPDATE = Op("Sigmoid", Any("update"))
_GRU = Op(
    op_kinds.ADDS,
    Op("Mul", _UPDATE, Any("state")),
    Op("Mul", Op("Sub", Any("one"), _UPDATE), Op("Tanh", Any("candidate"))),
)
_RESET = Op("Mul", Op("Sigmoid", Any("reset")), Any("gated"))


@dataclass(frozen=True)
class RecurrentCell:
    """The gates are stacked by rows: enter, leave, forget, candidate; or update, reset, candidate.

    The bias has the input's half, and then the state's.
    """

    op: str
    step_input: Value
    states: list[int]
    kernel: np.ndarray
    recurrent: np.ndarray
    bias: np.ndarray
    options: dict[str, int] = field(default_factory=dict)

    @property
    def attributes(self) -> dict[str, int]:
        return {"hidden_size": self.recurrent.shape[1], **self.options}


@dataclass(frozen=True)
class _Affine:
    """The sum of each source times its matrix, plus a bias."""

    matrices: dict[Value, np.ndarray]
    bias: np.ndarray


_Reader: TypeAlias = Callable[[Value], _Affine | None]


def match_cell(loop: Loop, weights: WeightValues) -> RecurrentCell | None:
    affine = partial(_affine, loop.in_body, weights)
    for index, argument in enumerate(loop.body.arguments):
        state = argument.output()
        if state.dtype == "float32" and _width(loop.in_body, state):
            for recognise in (_lstm, _gru, _rnn):
                if (cell := recognise(loop, index, affine)) is not None:
                    return cell
    return None


def unmasked(loop: Loop, index: int) -> Value:
    """The variable's next value on a step that no mask hides."""
    value = loop.next_value(index)
    return behind_identities(value.node.inputs[1]) if value.node.op == "SelectV2" else value


def _lstm(loop: Loop, index: int, affine: _Reader) -> RecurrentCell | None:
    for parts in bindings(_LSTM, unmasked(loop, index)):
        for memory, argument in enumerate(loop.body.arguments):
            if (
                parts["memory"].node is argument
                and parts["next_memory"] is unmasked(loop, memory).node
            ):
                names = ("enter", "leave", "forget", "candidate")
                gates = [affine(parts[name]) for name in names]
                return _cell("LSTM", loop, [index, memory], gates)
    return None


def _rnn(loop: Loop, index: int, affine: _Reader) -> RecurrentCell | None:
    node = unmasked(loop, index).node
    if node.op != "Tanh":
        return None
    return _cell("RNN", loop, [index], [affine(node.inputs[0])])


def _gru(loop: Loop, index: int, affine: _Reader) -> RecurrentCell | None:
    scope, state = loop.in_body, loop.body.arguments[index].output()
    for parts in bindings(_GRU, unmasked(loop, index)):
        one, candidate = scope.of(parts["one"]).small, affine(parts["candidate"])
        if parts["state"] != state or one is None or one.ndim or one != 1 or candidate is None:
            continue
        for source, outer in candidate.matrices.items():
            for found in bindings(_RESET, source):
                inner, resets_last = affine(found["gated"]), found["gated"] != state
                if inner is None or list(inner.matrices) != [state] or state in candidate.matrices:
                    continue
                if resets_last and not np.array_equal(outer, np.eye(len(outer))):
                    continue
                matrices = {**candidate.matrices, state: inner.matrices[state] @ outer}
                del matrices[source]
                gates = [affine(parts["update"]), affine(found["reset"])]
                cell = _cell("GRU", loop, [index], [*gates, _Affine(matrices, candidate.bias)])
                if cell is not None:
                    cell.bias[-len(inner.bias) :] = inner.bias
                    cell.options["linear_before_reset"] = int(resets_last)
                return cell
    return None


def _cell(
    op: str, loop: Loop, states: list[int], found: list[_Affine | None]
) -> RecurrentCell | None:
    state = loop.body.arguments[states[0]].output()
    gates = [gate for gate in found if gate and len(gate.bias) == _width(loop.in_body, state)]
    inputs = {source for gate in gates for source in gate.matrices} - {state}
    if len(gates) < len(found) or len(inputs) != 1 or any(len(g.matrices) != 2 for g in gates):
        return None
    (step_input,) = inputs
    kernel, recurrent = (
        np.concatenate([gate.matrices[source].T for gate in gates])
        for source in (step_input, state)
    )
    bias = np.concatenate([gate.bias for gate in gates])
    return RecurrentCell(op, step_input, states, kernel, recurrent, np.pad(bias, (0, len(bias))))


def _width(scope: Scope, value: Value) -> int | None:
    shape = scope.shape(value)
    return shape[1] if shape is not None and len(shape) == 2 else None


def _affine(scope: Scope, weights: WeightValues, value: Value) -> _Affine | None:
    """Whatever is not affine in its own inputs counts as a source."""
    found: dict[Value, _Affine | None] = {}
    operands = partial(_operands, scope, weights)
    for each in post_order([value], operands):
        parts = [part for operand in operands(each) if (part := found.get(operand))]
        is_known = len(parts) == len(operands(each))
        found[each] = _combined(scope, weights, each, parts) if is_known else None
    return found[value]


def _operands(scope: Scope, weights: WeightValues, value: Value) -> list[Value]:
    """The inputs of which the value is an affine function."""
    node = value.node
    if weights.is_weight(value) or _width(scope, value) is None:
        return []
    if node.op in ("Split", "SplitV", "StridedSlice"):
        return [node.inputs[node.op == "Split"]]
    if node.op == "MatMul" and weights.is_weight(node.inputs[1]) and not node.attr("transpose_a"):
        return node.inputs[:1]
    return node.inputs if node.op in (*op_kinds.ADDS, "BiasAdd") else []


def _combined(
    scope: Scope, weights: WeightValues, value: Value, parts: list[_Affine]
) -> _Affine | None:
    node, width = value.node, _width(scope, value)
    if (known := weights.computed(value)) is not None:
        return _Affine({}, known.ravel()) if known.shape[-1:] == (known.size,) else None
    if width is None:
        return None
    if not parts:
        return _Affine({value: np.eye(width, dtype=np.float32)}, np.zeros(width, np.float32))
    first, last = parts[0], parts[-1]
    if len(parts) == 2:
        matrices = dict(first.matrices)
        for source, matrix in last.matrices.items():
            matrices[source] = matrices.get(source, 0) + matrix
        fits = len(first.bias) == len(last.bias)
        return _Affine(matrices, first.bias + last.bias) if fits else None
    if node.op == "MatMul":
        weight = np.asarray(weights.computed(node.inputs[1]))
        factor = weight.T if node.attr("transpose_b") else weight
        return _Affine({s: m @ factor for s, m in first.matrices.items()}, first.bias @ factor)
    if (columns := _columns(scope, node, int(node.op == "Split"), value.port)) is None:
        return None
    return _Affine({s: m[:, columns] for s, m in first.matrices.items()}, first.bias[columns])


def _columns(scope: Scope, node: Node, slot: int, port: int) -> np.ndarray | None:
    """The columns that a slice takes, if it takes every row."""
    width = _width(scope, node.inputs[slot])
    if node.op == "StridedSlice":
        takes_rows = node.attr("begin_mask") & node.attr("end_mask") | node.attr("ellipsis_mask")
        if not takes_rows & 1:
            return None
    probe = np.arange(2 * (width or 0), dtype=np.float32).reshape(2, -1)
    arrays = [probe if i == slot else scope.of(v).small for i, v in enumerate(node.inputs)]
    known = [array for array in arrays if array is not None]
    results = evaluate(node, known) if width and len(known) == len(arrays) else None
    if results is None or results[port].shape[:-1] != (2,) or results[port][0].max() >= width:
        return None
    return np.asarray(results[port][0], int)
