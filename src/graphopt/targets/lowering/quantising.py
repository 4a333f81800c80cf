"""Simulated quantisation as float arithmetic, in the order of TensorFlow's kernels.

Converters write quantise and dequantise ops instead. Those round ties otherwise, lack the narrow
range, and invite the runtime to quantise the weights and biases between them too.
"""

import numpy as np

from graphopt.ir import Node, Value
from graphopt.passes.no_xla.indexing import integers
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.targets.lowering.formulas import Formula

_FAKE = [f"FakeQuantWithMinMax{kind}" for kind in ("Args", "Vars", "VarsPerChannel")]


@rule(Op(_FAKE, Any("x"), name="node"))
def fake_quantise_in_floats(rw: Rewriter, node: Node, x: Value) -> Value:
    f = Formula(rw)
    low, high = node.inputs[1:] or (rw.const(node.attr(end)) for end in ("min", "max"))
    first, last = int(node.attr("narrow_range")), 2 ** node.attr("num_bits") - 1
    # A range of nothing gives zeros, through a step of zero at the end.
    true_step = f("RealDiv", f("Sub", high, low), last - first)
    span = f("SelectV2", f("Equal", high, low), 1, f("Sub", high, low))
    step, density = f("RealDiv", span, last - first), f("RealDiv", last - first, span)
    # The range moves until zero is one of its levels.
    zero = f.clip(_round_up(f, f("Sub", first, f("RealDiv", low, step))), first, last)
    low, high = (f("Mul", f("Sub", end, zero), step) for end in (first, last))
    above = f("Sub", f.clip(x, low, high), low)
    level = f("RealDiv", above, step) if node.op.endswith("Vars") else f("Mul", above, density)
    return f("Mul", _round_up(f, f("Sub", level, f("Sub", zero, first))), true_step)


@rule(Op([f"QuantizeAndDequantizeV{version}" for version in (2, 3, 4)], Any("x"), name="node"))
def quantise_and_dequantise_in_floats(rw: Rewriter, node: Node, x: Value) -> Value:
    f, (low, high) = Formula(rw), _range_of(rw, node, x)
    bits = node.attr("num_bits") or integers(rw, node.inputs[3])[0]
    first, last = 0, 2**bits - 1
    if node.attr("signed_input"):
        first, last = node.attr("narrow_range") - 2 ** (bits - 1), 2 ** (bits - 1) - 1
    unbounded = float(np.finfo(np.float32).max)
    from_low, from_high = (
        f("SelectV2", f("Greater", f("Mul", end, level), 0), f("RealDiv", level, end), unbounded)
        for end, level in ((low, first), (high, last))
    )
    # The end that needs the coarser step stays, and the other one moves.
    low_stays = f("Less", from_low, from_high)
    step = f("SelectV2", low_stays, f("RealDiv", low, first or 1), f("RealDiv", high, last))
    if node.attr("range_given"):
        low = f("SelectV2", low_stays, low, f("Mul", step, first))
        x = f.clip(x, low, f("SelectV2", low_stays, f("Mul", step, last), high))
    level = f("Mul", x, f("Minimum", from_low, from_high))
    level = _round_up(f, level) if node.attr("round_mode") == "HALF_UP" else f("Round", level)
    return f("Mul", level, step)


def _range_of(rw: Rewriter, node: Node, x: Value) -> list[Value]:
    """The lowest and the highest value, shaped to broadcast against `x`."""
    axis = node.attr("axis")
    if not node.attr("range_given"):
        others = rw.const([each for each in range(rw.rank(x)) if each != axis])
        return [rw.op(op, x, others, keep_dims=True) for op in ("Min", "Max")]
    if axis == -1:
        return node.inputs[1:3]
    return [rw.reshape(end, [-1] + [1] * (rw.rank(x) - axis - 1)) for end in node.inputs[1:3]]


def _round_up(f: Formula, x: Value) -> Value:
    """To the nearest integer, and a half upwards."""
    return f("Floor", f("AddV2", x, 0.5))
