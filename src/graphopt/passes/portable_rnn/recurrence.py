"""Builds the loop of one recurrent layer in one direction, with cuDNN's equations."""

from typing import NamedTuple

from graphopt.ir import Graph, Value
from graphopt.ir.interface import add_argument, add_result
from graphopt.rewriting import Rewriter
from graphopt.rewriting.building import Builder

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
        rw.const(0),
        count,
        rw.op("TensorListReserve", item_shape, count, element_dtype=x.dtype),
        in_order(x),
        count if lengths is None else rw.reshape(lengths, [-1, 1]),
        *weights,
        *states,
    ]
    condition, (step, limit, *_) = _function(rw, "condition", variables)
    add_result(condition, "going", Builder(step.node).op("Less", step, limit))
    body, arguments = _function(rw, "body", variables)
    for result in _step(Builder(arguments[0].node), mode, arguments, lengths is not None):
        add_result(body, "next", Builder(result.node).op("Identity", result))
    shapes = [rw.shape(value) for value in variables]
    loop = rw.node(
        "StatelessWhile", variables, cond=condition.name, body=body.name, output_shapes=shapes
    )
    steps = rw.op("TensorListStack", loop.output(2), item_shape, element_dtype=x.dtype)
    return in_order(steps), loop.outputs[-len(states) :]


def _function(rw: Rewriter, role: str, variables: list[Value]) -> tuple[Graph, list[Value]]:
    function = rw.context.program.new_function(f"portable_rnn_{role}")
    return function, [
        add_argument(function, f"variable_{index}", value.dtype or "", rw.shape(value)).output()
        for index, value in enumerate(variables)
    ]


def _step(build: Builder, mode: str, arguments: list[Value], is_masked: bool) -> list[Value]:
    step, limit, outputs, x, lengths, kernel, recurrent, bias, recurrent_bias, *states = arguments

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
    following = build.op("AddV2", step, build.const(1))
    return [following, limit, outputs, *arguments[3 : -len(states)], *new]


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
