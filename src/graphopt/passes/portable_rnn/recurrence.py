"""Builds the loop of one recurrent layer in one direction, with cuDNN's equations."""

from functools import partial
from typing import NamedTuple

from graphopt.ir import Value
from graphopt.rewriting import Rewriter
from graphopt.rewriting.building import Builder
from graphopt.rewriting.counting import counted_loop

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


class GateWeights(NamedTuple):
    """A row for each unit of each gate."""

    kernel: Value
    recurrent: Value
    bias: Value
    recurrent_bias: Value


def run_layer(
    rw: Rewriter,
    mode: str,
    x: Value,
    states: list[Value],
    weights: GateWeights,
    lengths: Value | None,
    backwards: bool,
) -> tuple[Value, list[Value]]:
    """Every step's output and the last states, for a time-major `x`.

    Past its length, a sequence keeps its state and puts out zeros.
    """

    def in_order(steps: Value) -> Value:
        if not backwards:
            return steps
        if lengths is None:
            return rw.op("ReverseV2", steps, rw.const([0]))
        return rw.op("ReverseSequence", steps, lengths, seq_dim=0, batch_dim=1)

    count, item_shape = rw.size_of(x, 0), rw.op("Shape", states[0])
    variables = [
        rw.op("TensorListReserve", item_shape, count, element_dtype=x.dtype),
        in_order(x),
        count if lengths is None else rw.reshape(lengths, [-1, 1]),
        *weights,
        *states,
    ]
    step = partial(_step, mode, lengths is not None)
    outputs, *rest = counted_loop(rw, "portable_rnn", count, variables, step)
    steps = rw.op("TensorListStack", outputs, item_shape, element_dtype=x.dtype)
    return in_order(steps), rest[-len(states) :]


def _step(
    mode: str, is_masked: bool, build: Builder, step: Value, arguments: list[Value]
) -> list[Value]:
    outputs, x, lengths, kernel, recurrent, bias, recurrent_bias, *states = arguments

    def gates(rows: Value, matrix: Value, offset: Value) -> list[Value]:
        total = build.op("BiasAdd", build.op("MatMul", rows, matrix, transpose_b=True), offset)
        return build.node("Split", build.const(1), total, num_split=GATES[mode]).outputs

    fresh = gates(build.op("GatherV2", x, step, 0), kernel, bias)
    new = _next_states(build, mode, fresh, gates(states[0], recurrent, recurrent_bias), states)
    output = new[0]
    if is_masked:
        is_inside = build.op("Less", step, lengths)
        output = build.op("SelectV2", is_inside, output, build.const(0, output.dtype))
        new = [build.op("SelectV2", is_inside, *pair) for pair in zip(new, states, strict=True)]
    outputs = build.op("TensorListSetItem", outputs, step, output)
    return [outputs, *arguments[1 : -len(states)], *new]


def _next_states(
    build: Builder, mode: str, fresh: list[Value], recalled: list[Value], states: list[Value]
) -> list[Value]:
    op = build.op

    def gate(activation: str, index: int) -> Value:
        return op(activation, op("AddV2", fresh[index], recalled[index]))

    if mode == "lstm":
        kept = op("Mul", gate("Sigmoid", 1), states[1])
        memory = op("AddV2", kept, op("Mul", gate("Sigmoid", 0), gate("Tanh", 2)))
        return [op("Mul", gate("Sigmoid", 3), op("Tanh", memory)), memory]
    if mode == "gru":
        candidate = op("Tanh", op("AddV2", fresh[2], op("Mul", gate("Sigmoid", 0), recalled[2])))
        update = gate("Sigmoid", 1)
        replaced = op("Sub", build.const(1, update.dtype), update)
        return [op("AddV2", op("Mul", update, states[0]), op("Mul", replaced, candidate))]
    return [gate("Tanh" if mode == "rnn_tanh" else "Relu", 0)]
