"""Two ways to write a layer norm: in the fewest ops, or as the pattern that oneDNN fuses."""

import math

import numpy as np

from graphopt.ir import Value
from graphopt.passes.dense.norm_matching import LayerNorm, whole_norm_at
from graphopt.passes.dense.polynomials import ADDS, DIVISIONS
from graphopt.rewriting import Op, PassContext, Rewriter, apply_rules, register_pass, rule

_LAST_OP = Op(ADDS | DIVISIONS | {"Sub", "Mul", "BiasAdd", "Reshape"})
_OPS_IN_LEAN_CORE = 7
# Grappler gives the fused kernel this epsilon, whichever one the pattern holds.
_FUSED_EPSILON = 1e-3
_SMALLEST_EPSILON = 1e-13


@register_pass("layer-norm")
def layer_norm(context: PassContext) -> None:
    """Compute each layer norm with one mean and one variance, and its scale and offset last."""
    apply_rules(context, [lean_layer_norm])


@rule(_LAST_OP)
def lean_layer_norm(rw: Rewriter) -> Value | None:
    norm = whole_norm_at(rw)
    if norm is None or _is_lean(norm):
        return None
    return _lean_form(rw, norm)


@rule(_LAST_OP)
def keep_epsilon_from_fusion(rw: Rewriter) -> Value | None:
    """With a constant scale, oneDNN would fuse this form and compute with the wrong epsilon."""
    norm = whole_norm_at(rw)
    if norm is None or norm.gamma is None or rw.fact(norm.gamma).constant is None:
        return None
    if _has_fused_epsilon(norm) or all(node.op != "SquaredDifference" for node in norm.nodes):
        return None
    return _lean_form(rw, norm)


def _lean_form(rw: Rewriter, norm: LayerNorm) -> Value:
    norm.absorb_into(rw)
    # Centring first keeps the variance accurate when the mean is large.
    centred = rw.op("Sub", norm.x, _row_means(rw, norm.x))
    result = rw.op("Mul", centred, _inverse_deviation(rw, rw.op("Square", centred), norm.epsilon))
    if norm.gamma is not None:
        result = rw.op("Mul", result, norm.gamma)
    return result if norm.beta is None else rw.op("AddV2", result, norm.beta)


def _is_lean(norm: LayerNorm) -> bool:
    ops = [node.op for node in norm.nodes]
    affine = (norm.gamma is not None) + (norm.beta is not None)
    return "Reshape" not in ops and len(ops) <= _OPS_IN_LEAN_CORE + affine


def _row_means(rw: Rewriter, value: Value) -> Value:
    return rw.op("Mean", value, rw.const([len(rw.shape(value) or ()) - 1]), keep_dims=True)


def _inverse_deviation(rw: Rewriter, squares: Value, epsilon: float) -> Value:
    variance = _row_means(rw, squares)
    return rw.op("Rsqrt", rw.op("AddV2", variance, rw.const(epsilon, squares.dtype)))


@register_pass("fuse-layer-norm", use="inference")
def fuse_layer_norm(context: PassContext) -> None:
    """Write each layer norm as the pattern that TensorFlow runs as one oneDNN kernel."""
    apply_rules(context, [fusable_layer_norm])


@rule(_LAST_OP)
def fusable_layer_norm(rw: Rewriter) -> Value | None:
    norm = whole_norm_at(rw)
    if norm is None or _is_fusable(rw, norm):
        return None
    rw.require(norm.x.dtype == "float32", f"oneDNN has no layer norm for {norm.x.dtype}")
    rw.require(norm.epsilon >= _SMALLEST_EPSILON, "epsilon is too small to scale the input by")
    norm.absorb_into(rw)
    channels = rw.static_dim(norm.x, -1)
    gamma, beta = _vector(rw, norm.gamma, 1, channels), _vector(rw, norm.beta, 0, channels)
    keeps_shape = rw.rank(norm.x) in (2, 3)
    x = norm.x if keeps_shape else rw.reshape(norm.x, [-1, channels])
    x = _without_offset(rw, x)
    if not _has_fused_epsilon(norm):
        # The norm of s * x with epsilon * s ** 2 is the same.
        x = rw.op("Mul", x, rw.const(math.sqrt(_FUSED_EPSILON / norm.epsilon)))
    mean = _row_means(rw, x)
    inverse = _inverse_deviation(rw, rw.op("SquaredDifference", x, mean), _FUSED_EPSILON)
    scale = rw.op("Mul", inverse, gamma)
    result = rw.op("AddV2", rw.op("Mul", x, scale), rw.op("Sub", beta, rw.op("Mul", mean, scale)))
    return result if keeps_shape else rw.reshape(result, rw.sizes(norm.x))


def _without_offset(rw: Rewriter, x: Value) -> Value:
    """Each row less its first element, which has the same norm.

    The pattern scales before it centres, so an offset far above a row's spread would cancel.
    """
    bounds = map(rw.const, ([0, 0], [0, 1], [1, 1]))
    return rw.op("Sub", x, rw.op("StridedSlice", x, *bounds, ellipsis_mask=1))


def _has_fused_epsilon(norm: LayerNorm) -> bool:
    return math.isclose(norm.epsilon, _FUSED_EPSILON, rel_tol=1e-6)


def _is_fusable(rw: Rewriter, norm: LayerNorm) -> bool:
    ops = [node.op for node in norm.nodes]
    return (
        all(value is not None and value.node.op == "Const" for value in (norm.gamma, norm.beta))
        and _has_fused_epsilon(norm)
        and len(rw.shape(norm.x) or ()) in (2, 3)
        and ("SquaredDifference" in ops, ops.count("Mul"), len(ops)) == (True, 3, 10)
    )


def _vector(rw: Rewriter, value: Value | None, neutral: float, channels: int) -> Value:
    array = np.full(channels, neutral, np.float32) if value is None else rw.weight(value)
    if array is None:
        rw.decline("the scale or the offset is not a fixed weight")
    array = array.reshape(channels).copy()
    if (array == neutral).all():
        # Grappler drops a factor of ones or an offset of zeros, and would break the pattern.
        array[0] += np.finfo(np.float32).eps if neutral else 1e-30
    return rw.const(array)
