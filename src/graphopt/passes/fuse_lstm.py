"""An LSTM's loop as TensorFlow's one kernel for all of its steps."""

from functools import reduce

import numpy as np

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.loops import Loop
from graphopt.ir import Node, Value
from graphopt.ir.traversal import behind_identities
from graphopt.rewriting import Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.building import sliced
from graphopt.rewriting.place import Place, Try
from graphopt.rewriting.recognisers.cells import RecurrentCell
from graphopt.rewriting.recognisers.recurrent import match_layer
from graphopt.rewriting.specialising import specialise

# The kernel's order is enter, forget, candidate, leave.
_GATES = [0, 2, 3, 1]


@register_pass(
    "fuse-lstm",
    use="inference",
    place=Place("loops", [Try(0.25)], foreseen=False, does="fuse LSTM loops", hinders_xla=True),
)
def fuse_lstm(context: PassContext) -> None:
    """Run each plain LSTM loop as one BlockLSTMV2 op. Run simplify first."""
    loops = [node for graph in context.graphs for node in graph.find(*sorted(op_kinds.LOOPS))]
    bodies = [body for loop in loops for body in calls.bodies(context.program, loop)[1:]]
    specialise(context, [body for body in bodies if body.find("Sigmoid") and body.find("Tanh")])
    apply_rules(context, [block_lstm])


@rule(Op(op_kinds.LOOPS, name="node"), checked=False, stateful=True)
def block_lstm(rw: Rewriter, node: Node) -> list[Value] | None:
    loop = Loop.at(rw.scope, node)
    layer = match_layer(loop, rw.context.weights) if loop else None
    if loop is None or layer is None or layer.cell.op != "LSTM":
        return None
    effect = rw.context.facts.effects.of(node)
    rw.require(effect is not Effect.WRITES, "the loop asserts something, or changes state")
    rw.bakes_variables |= effect is Effect.READS
    results, sequence = list(node.inputs), _as_tensor(rw, node.inputs[layer.sequence])
    state, memory = (node.inputs[index] for index in layer.cell.states)
    rows = [(rw.fact(v).sizes or (None, None))[-2] for v in (sequence, state, memory)]
    rw.require(rows[0] is not None and len(set(rows)) == 1, "the state may be broadcast")

    limits = [rw.cast(loop.limit_outside(bound), "int64") for bound in loop.bounds]
    trips = rw.op("Maximum", reduce(lambda a, b: rw.op("Minimum", a, b), limits), 0)
    # Like the loop, a Slice fails if the sequence is too short.
    sizes = rw.op("Pack", [trips, *[rw.const(-1, "int64")] * 2])
    steps = rw.op("Slice", sequence, rw.const([0, 0, 0], "int64"), sizes)
    operands = trips, steps, memory, state, *_weights(rw, layer.cell)
    _, memories, *_, states = rw.node("BlockLSTMV2", *operands, cell_clip=0.0).outputs

    for index, later in zip(layer.cell.states, (states, memories), strict=True):
        every = rw.op("ConcatV2", [rw.op("ExpandDims", results[index], 0), _last(rw, later)], 0)
        results[index] = rw.op("Squeeze", _last(rw, every), squeeze_dims=[0])
    for index in layer.counters:
        results[index] = rw.cast(trips, results[index].dtype or "")
    for index, keeps_all in layer.histories.items():
        results[index] = _written(rw, results[index], states if keeps_all else _last(rw, states))
    return results


def _as_tensor(rw: Rewriter, sequence: Value) -> Value:
    source = behind_identities(sequence).node
    if sequence.dtype != "variant":
        return sequence
    rw.require(source.op == "TensorListFromTensor", "the steps do not come from one tensor")
    return source.inputs[0]


def _weights(rw: Rewriter, cell: RecurrentCell) -> list[Value]:
    """The matrix, three peepholes that are not used, and the bias."""
    units = cell.recurrent.shape[1]
    matrix = np.concatenate([cell.kernel, cell.recurrent], 1).reshape(4, units, -1)[_GATES]
    bias = cell.bias.reshape(2, 4, units).sum(0)[_GATES].ravel()
    unused = rw.const(np.zeros(units, np.float32))
    return [rw.const(matrix.reshape(4 * units, -1).T.copy()), *[unused] * 3, rw.const(bias)]


def _last(rw: Rewriter, steps: Value) -> Value:
    """One step, or none if there is none."""
    return sliced(rw, steps, 0, -1, 0)


def _written(rw: Rewriter, history: Value, steps: Value) -> Value:
    positions = rw.op("Range", 0, rw.size_of(steps, 0), 1)
    if history.dtype == "variant":
        return rw.op("TensorListScatterIntoExistingList", history, steps, positions)
    return rw.op("TensorScatterUpdate", history, rw.op("ExpandDims", positions, 1), steps)
