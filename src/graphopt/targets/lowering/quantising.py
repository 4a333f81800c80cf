"""Simulated quantisation as float arithmetic, in the order of TensorFlow's kernels.

Converters write quantise and dequantise ops instead. Those round ties otherwise, lack the narrow
range, and invite the runtime to quantise the weights and biases between them too.
"""

from typing import Annotated, TypeAlias

import numpy as np

from graphopt.ir import Node, Value
from graphopt.passes.no_xla.indexing import integers
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.targets.lowering.formulas import clipped

_FAKE = [f"FakeQuantWithMinMax{kind}" for kind in ("Args", "Vars", "VarsPerChannel")]
KeepRanges: TypeAlias = Annotated[bool, "leave the 8-bit FakeQuant ops, for a quantised file"]


def is_trained_range(node: Node) -> bool:
    return node.op in _FAKE and node.attr("num_bits") == 8


@rule(Op(_FAKE, Any("x"), name="node"))
def fake_quantise_in_floats(rw: Rewriter, node: Node, x: Value) -> Value:
    low, high = node.inputs[1:] or (rw.const(node.attr(end)) for end in ("min", "max"))
    first, last = int(node.attr("narrow_range")), 2 ** node.attr("num_bits") - 1
    # A range of nothing gives zeros, through a step of zero at the end.
    true_step = rw.op("RealDiv", rw.op("Sub", high, low), last - first)
    span = rw.op("SelectV2", rw.op("Equal", high, low), 1, rw.op("Sub", high, low))
    step, density = rw.op("RealDiv", span, last - first), rw.op("RealDiv", last - first, span)
    # The range moves until zero is one of its levels.
    zero = clipped(rw, _round_up(rw, rw.op("Sub", first, rw.op("RealDiv", low, step))), first, last)
    low, high = (rw.op("Mul", rw.op("Sub", end, zero), step) for end in (first, last))
    above = rw.op("Sub", clipped(rw, x, low, high), low)
    level = (
        rw.op("RealDiv", above, step) if node.op.endswith("Vars") else rw.op("Mul", above, density)
    )
    return rw.op("Mul", _round_up(rw, rw.op("Sub", level, rw.op("Sub", zero, first))), true_step)


@rule(Op([f"QuantizeAndDequantizeV{version}" for version in (2, 3, 4)], Any("x"), name="node"))
def quantise_and_dequantise_in_floats(rw: Rewriter, node: Node, x: Value) -> Value:
    low, high = _range_of(rw, node, x)
    bits = node.attr("num_bits") or integers(rw, node.inputs[3])[0]
    first, last = 0, 2**bits - 1
    if node.attr("signed_input"):
        first, last = node.attr("narrow_range") - 2 ** (bits - 1), 2 ** (bits - 1) - 1
    unbounded = float(np.finfo(np.float32).max)
    from_low, from_high = (
        rw.op(
            "SelectV2",
            rw.op("Greater", rw.op("Mul", end, level), 0),
            rw.op("RealDiv", level, end),
            unbounded,
        )
        for end, level in ((low, first), (high, last))
    )
    # The end that needs the coarser step stays, and the other one moves.
    low_stays = rw.op("Less", from_low, from_high)
    step = rw.op(
        "SelectV2", low_stays, rw.op("RealDiv", low, first or 1), rw.op("RealDiv", high, last)
    )
    if node.attr("range_given"):
        low = rw.op("SelectV2", low_stays, low, rw.op("Mul", step, first))
        x = clipped(rw, x, low, rw.op("SelectV2", low_stays, rw.op("Mul", step, last), high))
    level = rw.op("Mul", x, rw.op("Minimum", from_low, from_high))
    level = _round_up(rw, level) if node.attr("round_mode") == "HALF_UP" else rw.op("Round", level)
    return rw.op("Mul", level, step)


def _range_of(rw: Rewriter, node: Node, x: Value) -> list[Value]:
    """The lowest and the highest value, shaped to broadcast against `x`."""
    axis = node.attr("axis")
    if not node.attr("range_given"):
        others = rw.const([each for each in range(rw.rank(x)) if each != axis])
        return [rw.op(op, x, others, keep_dims=True) for op in ("Min", "Max")]
    if axis == -1:
        return node.inputs[1:3]
    return [rw.reshape(end, [-1] + [1] * (rw.rank(x) - axis - 1)) for end in node.inputs[1:3]]


def _round_up(rw: Rewriter, x: Value) -> Value:
    """To the nearest integer, and a half upwards."""
    return rw.op("Floor", rw.op("AddV2", x, 0.5))
