"""A layer norm as the pattern that oneDNN fuses."""

import math

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.ir import Value
from graphopt.passes.dense.layer_norm import (
    FUSED_EPSILON,
    absorb_norm,
    has_fused_epsilon,
    inverse_deviation,
    norm_rule,
    row_means,
)
from graphopt.rewriting import PassContext, Place, Rewriter, Try, apply_rules, register_pass
from graphopt.rewriting.building import sliced
from graphopt.rewriting.recognisers.layer_norm import LayerNorm

_SMALLEST_EPSILON = 1e-13
_PLACE = Place(
    "layout",
    [Try(0.01, onednn_gain=0.3)],
    op_kinds.REDUCTIONS,
    after=["weight-layout"],
    foreseen=False,
    does="fuse layer norms",
)


@register_pass("fuse-layer-norm", use="inference", place=_PLACE)
def fuse_layer_norm(context: PassContext) -> None:
    """Write each layer norm as the pattern that TensorFlow runs as one oneDNN kernel."""
    apply_rules(context, [fusable_layer_norm])


@norm_rule
def fusable_layer_norm(rw: Rewriter, norm: LayerNorm) -> Value | None:
    if _is_fusable(rw, norm):
        return None
    rw.require(norm.x.dtype == "float32", f"oneDNN has no layer norm for {norm.x.dtype}")
    rw.require(norm.epsilon >= _SMALLEST_EPSILON, "epsilon is too small to scale the input by")
    absorb_norm(rw, norm)
    channels = rw.static_dim(norm.x, -1)
    gamma, beta = _vector(rw, norm.gamma, 1, channels), _vector(rw, norm.beta, 0, channels)
    keeps_shape = rw.rank(norm.x) in (2, 3)
    x = norm.x if keeps_shape else rw.reshape(norm.x, [-1, channels])
    x = _without_offset(rw, x)
    if not has_fused_epsilon(norm):
        # The norm of s * x with epsilon * s ** 2 is the same.
        x = rw.op("Mul", x, rw.const(math.sqrt(FUSED_EPSILON / norm.epsilon)))
    mean = row_means(rw, x)
    inverse = inverse_deviation(rw, rw.op("SquaredDifference", x, mean), FUSED_EPSILON)
    scale = rw.op("Mul", inverse, gamma)
    result = rw.op("AddV2", rw.op("Mul", x, scale), rw.op("Sub", beta, rw.op("Mul", mean, scale)))
    return result if keeps_shape else rw.reshape(result, rw.sizes(norm.x))


def _without_offset(rw: Rewriter, x: Value) -> Value:
    """Each row less its first element, which has the same norm.

    The pattern scales before it centres, so an offset far above a row's spread would cancel.
    """
    return rw.op("Sub", x, sliced(rw, x, rw.rank(x) - 1, 0, 1))


def _is_fusable(rw: Rewriter, norm: LayerNorm) -> bool:
    ops = [node.op for node in norm.nodes]
    return (
        all(value is not None and value.node.op == "Const" for value in (norm.gamma, norm.beta))
        and has_fused_epsilon(norm)
        and len(rw.shape(norm.x) or ()) in (2, 3)
        and ("SquaredDifference" in ops, ops.count("Mul"), len(ops)) == (True, 3, 10)
    )


def _vector(rw: Rewriter, value: Value | None, neutral: float, channels: int) -> Value:
    reason = "the scale or the offset is not a fixed weight"
    array = rw.fixed_weight(value, reason) if value else np.full(channels, neutral, np.float32)
    array = array.reshape(channels).copy()
    if (array == neutral).all():
        # Grappler drops a factor of ones or an offset of zeros, and would break the pattern.
        array[0] += np.finfo(np.float32).eps if neutral else 1e-30
    return rw.const(array)
