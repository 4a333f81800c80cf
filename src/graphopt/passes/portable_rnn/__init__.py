"""cuDNN's recurrent layers, which have kernels only for NVIDIA GPUs, as ordinary loops."""

from graphopt.analysis import calls
from graphopt.ir import Node, Value
from graphopt.passes.portable_rnn.recurrence import GATES, GateWeights, run_layer
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.place import Place

_LAYERS = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
_PACKING = ("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")
OPS = frozenset({*_LAYERS, *_PACKING})


@register_pass("portable-rnn", place=Place("open"))
def portable_rnn(context: PassContext) -> None:
    """Replace each CudnnRNN op with a loop of ordinary ops that reads the same weights."""
    callers = context.facts.calls.callers
    # Keras keeps a cuDNN version beside each portable layer, which only a GPU ever selects.
    graphs = [g for g in context.graphs if callers[g] or not calls.is_selected_by_attribute(g)]
    apply_rules(context, [pack_weights, loop_for_cudnn], graphs)


@rule(Op(_PACKING, name="node"), checked=False, stateful=True)
def pack_weights(rw: Rewriter, node: Node) -> Value:
    return rw.op("ConcatV2", [rw.reshape(part, [-1]) for part in node.inputs[3:]], 0)


@rule(
    Op(_LAYERS, Any("x"), Any("state"), Any("memory"), Any("packed"), name="node"),
    checked=False,
    stateful=True,
)
def loop_for_cudnn(
    rw: Rewriter, node: Node, x: Value, state: Value, memory: Value, packed: Value
) -> list[Value]:
    mode, is_time_major = node.attr("rnn_mode"), node.attr("time_major", True)
    rw.require(node.attr("input_mode") == "linear_input", "the layer skips its input's product")
    rw.require(not node.attr("num_proj"), "the layer projects its state")
    rw.require(not (node.attr("dropout") and node.attr("is_training")), "the layer has dropout")
    is_trained = any(port > 2 for port, _, _ in rw.graph.data_edges(node))
    rw.require(not is_trained, "cuDNN's gradient op reads the layer's workspace")
    directions = 2 if node.attr("direction") == "bidirectional" else 1
    count, units = rw.static_dim(state, 0 if is_time_major else 1), rw.static_dim(state, 2)
    widths = [rw.static_dim(x, 2)] * directions + [units * directions] * (count - directions)

    def time_major(value: Value) -> Value:
        return value if is_time_major else rw.transpose(value, [1, 0, 2])

    x = time_major(x)
    initial = [
        rw.node("Unpack", time_major(value), num=count).outputs
        for value in ([state, memory] if mode == "lstm" else [state])
    ]
    lengths = node.inputs[4] if node.op == "CudnnRNNV3" else None
    weights = _unpacked(rw, packed, widths, units, GATES[mode])
    finals = []
    for first in range(0, count, directions):
        halves = []
        for index in range(first, first + directions):
            states = [each[index] for each in initial]
            steps, last = run_layer(rw, mode, x, states, weights[index], lengths, index > first)
            halves.append(steps)
            finals.append(last)
        x = halves[0] if directions == 1 else rw.op("ConcatV2", halves, 2)
    stacked = [time_major(rw.op("Pack", each)) for each in zip(*finals, strict=True)]
    unused = [] if mode == "lstm" else [rw.const(0, x.dtype)]
    return [time_major(x), *stacked, *unused]


def _unpacked(
    rw: Rewriter, packed: Value, widths: list[int], units: int, gates: int
) -> list[GateWeights]:
    """cuDNN stores the two matrices of each layer and direction, and then their two biases."""
    rows = gates * units
    matrices = [(rows, columns) for width in widths for columns in (width, units)]
    sizes = [rows * columns for _, columns in matrices] + [rows] * len(matrices)
    # The buffer may be padded at its end.
    parts = rw.node("SplitV", packed, rw.const([*sizes, -1]), rw.const(0), num_split=len(sizes) + 1)
    shaped = [rw.reshape(part, shape) for part, shape in zip(parts.outputs, matrices, strict=False)]
    biases = parts.outputs[len(matrices) :]
    return [GateWeights(*shaped[i : i + 2], *biases[i : i + 2]) for i in range(0, len(matrices), 2)]
