"""Two ways to write a layer norm: in the fewest ops, or as the pattern that oneDNN fuses."""

import numpy as np

from graphopt.ir import Value
from graphopt.passes.dense.norm_matching import LayerNorm, whole_norm_at
from graphopt.passes.dense.polynomials import ADDS, DIVISIONS
from graphopt.rewriting import Op, PassContext, Rewriter, apply_rules, register_pass, rule

_LAST_OP = Op(ADDS | DIVISIONS | {"Sub", "Mul", "BiasAdd", "Reshape"})
_OPS_IN_LEAN_CORE = 7


@register_pass("layer-norm")
def layer_norm(context: PassContext) -> None:
    """Compute each layer norm with one mean and one variance, and its scale and offset last."""
    apply_rules(context, [lean_layer_norm])


@rule(_LAST_OP)
def lean_layer_norm(rw: Rewriter) -> Value | None:
    norm = whole_norm_at(rw)
    if norm is None or _is_lean(norm):
        return None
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
    norm.absorb_into(rw)
    channels = rw.static_dim(norm.x, -1)
    gamma, beta = _vector(rw, norm.gamma, 1, channels), _vector(rw, norm.beta, 0, channels)
    x = norm.x if rw.rank(norm.x) in (2, 3) else rw.reshape(norm.x, [-1, channels])
    mean = _row_means(rw, x)
    inverse = _inverse_deviation(rw, rw.op("SquaredDifference", x, mean), norm.epsilon)
    scale = rw.op("Mul", inverse, gamma)
    result = rw.op("AddV2", rw.op("Mul", x, scale), rw.op("Sub", beta, rw.op("Mul", mean, scale)))
    return result if x == norm.x else rw.reshape(result, rw.sizes(norm.x))


def _is_fusable(rw: Rewriter, norm: LayerNorm) -> bool:
    ops = [node.op for node in norm.nodes]
    return (
        all(value is not None and value.node.op == "Const" for value in (norm.gamma, norm.beta))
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
