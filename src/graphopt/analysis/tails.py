"""Whether a tensor's smallest values need all their digits, or may be rounded to 0.

`1 - Erf(x)` is as good as `Erfc(x)` in a sum, and useless in front of a logarithm.
"""

import numpy as np

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.facts import Facts
from graphopt.analysis.origins import sources_through
from graphopt.ir import RESULT, Node, Value

# An error of one rounding step of 1 may grow this much, to about 1e-5.
_MAX_GAIN = 256.0

_SUMS = op_kinds.ADDS | {"Sub"}
_DIVISIONS = op_kinds.ops("RealDiv Div DivNoNan")
_COMPARISONS = op_kinds.INEQUALITIES | {"Equal", "NotEqual"}
_KEEP_SMALL = op_kinds.RESHAPES | op_kinds.ops(
    "Identity IdentityN StopGradient Cast Neg Abs Square Relu Relu6 LeakyRelu Tanh Erf Log1p Expm1 "
    "Minimum Maximum Select SelectV2 Transpose ConcatV2 Pack Unpack Split SplitV Slice "
    "StridedSlice GatherV2 GatherNd Tile BroadcastTo Pad ReverseV2 EnsureShape CheckNumerics "
    "Switch Merge Enter Exit NextIteration"
)
_MIX = op_kinds.PRODUCTS | op_kinds.ALL_CONVOLUTIONS | op_kinds.REDUCTIONS

_MIX |= op_kinds.ops("AvgPool MaxPool AddN Cumsum")
_ABSORB = (op_kinds.BATCH_NORMS | op_kinds.SHAPE_ONLY) | op_kinds.ops(
    "BiasAdd Exp Sigmoid Softmax LogSoftmax Softplus Cos Erfc IsNan IsInf IsFinite"
)
_MAGNIFY = op_kinds.ops("Log Reciprocal Inv Rsqrt Sqrt Pow Xlogy Xdivy Sign Lgamma Digamma Ndtri")
_HUGE = op_kinds.ops("Exp Expm1 Sinh Cosh Pow Reciprocal Inv Rsqrt")


def why_tail_matters(
    facts: Facts, value: Value, *, is_activation: bool = False, outputs_matter: bool = False
) -> str | None:
    """None when an error as large as the rounding error of 1 does no harm.

    Only some of an activation's elements are small, so mixing them ends the search. Any other
    tensor may be small throughout, and an op that is not known to be harmless counts against it.
    """
    gains, pending = {value: 1.0}, [value]
    while pending:
        small = pending.pop()
        graph = small.node.graph
        is_output = not graph.is_function and (not small.readers or small.node.name in graph.pinned)
        for reader, slot in graph.uses(small):
            is_output |= reader.op == RESULT and not facts.calls.callers[graph]
            gain = gains[small] * _gain(facts, reader, slot, gains[small], is_activation)
            if gain > _MAX_GAIN:
                return f"the {reader.op} {reader.name} would magnify the error of small results"
            outputs = [reader.output(slot)] if reader.op == "IdentityN" else reader.outputs
            for later in facts.calls.crossings.get((reader, slot), outputs) if gain else ():
                if later not in gains:
                    gains[later] = gain
                    pending.append(later)
        if is_output and outputs_matter:
            return "the model returns the small results"
    return None


def _gain(facts: Facts, node: Node, slot: int, so_far: float, is_activation: bool) -> float:
    """What the node multiplies the error by; 0 where its results are no longer small."""
    if node.op == RESULT or calls.bodies(facts.program, node):
        return 1
    other = node.inputs[1 - slot] if node.op in op_kinds.BINARY else None
    known = None if other is None else facts.of(other).constant
    sizes = np.abs(known.array).astype(float) if known is not None and known.size else None
    if node.op in _SUMS | _COMPARISONS | {"Maximum"}:
        if sizes is not None and sizes.min() * _MAX_GAIN >= so_far and node.op != "Maximum":
            return 0
        if is_activation and (sizes is None or node.op in _COMPARISONS):
            return 0
        return np.inf if node.op in _COMPARISONS else 1
    if node.op == "Mul" and other is not None:
        if sizes is not None:
            return float(sizes.max())
        return np.inf if not is_activation and _may_be_huge(other) else 1
    if node.op in _DIVISIONS:
        if slot == 0 and sizes is not None and sizes.min():
            return float(1 / sizes.min())
        return 0 if slot == 0 and is_activation else np.inf
    if node.op == "Pow" and slot == 0 and sizes is not None and known is not None:
        return 1 if known.array.min() >= 1 else np.inf
    if node.op in _KEEP_SMALL:
        return 1
    if is_activation:
        return np.inf if node.op in _MAGNIFY else 0
    return 1 if node.op in _MIX else 0 if node.op in _ABSORB else np.inf


def _may_be_huge(factor: Value) -> bool:
    sources = sources_through([factor.node], _KEEP_SMALL | _SUMS | _DIVISIONS | {"Mul"})
    return any(
        node.op in _HUGE or (node.op in _DIVISIONS and node.inputs[1].node.op != "Const")
        for node in sources
    )
