"""A layer norm in the fewest ops."""

import math
from collections.abc import Callable
from functools import wraps

from graphopt.analysis import op_kinds
from graphopt.ir import Value
from graphopt.rewriting import Op, PassContext, Rewriter, apply_rules, register_pass
from graphopt.rewriting.patterns import Rule
from graphopt.rewriting.place import Place, Try
from graphopt.rewriting.recognisers.layer_norm import LayerNorm, whole_norm_at

_OPS_IN_LEAN_CORE = 7
# Grappler gives the fused kernel this epsilon, whichever one the pattern holds.
FUSED_EPSILON = 1e-3
_PLACE = Place(
    "spell", [Try(0.1, usual=True)], op_kinds.UNARY, serves="export", does="shorten layer norms"
)


def norm_rule(build: Callable[[Rewriter, LayerNorm], Value | None]) -> Rule:
    """A rule that replaces each whole layer norm."""

    @wraps(build)
    def at_end(rw: Rewriter) -> Value | None:
        norm = whole_norm_at(rw.scope, rw.root)
        return None if norm is None else build(rw, norm)

    return Rule(
        Op(op_kinds.ADDS | op_kinds.DIVISIONS | {"Sub", "Mul", "BiasAdd", "Reshape"}), at_end
    )


@register_pass("layer-norm", place=_PLACE)
def layer_norm(context: PassContext) -> None:
    """Compute each layer norm with one mean and one variance, and its scale and offset last."""
    apply_rules(context, [lean_layer_norm])


@norm_rule
def lean_layer_norm(rw: Rewriter, norm: LayerNorm) -> Value | None:
    ops = [node.op for node in norm.nodes]
    most = _OPS_IN_LEAN_CORE + (norm.gamma is not None) + (norm.beta is not None)
    # The deviation times the scale is as large as the input, and slow to broadcast.
    scaled = [v.node.op for n in norm.nodes if norm.gamma in n.inputs for v in n.inputs]
    is_lean = "Reshape" not in ops and len(ops) <= most and "Rsqrt" not in scaled
    return None if is_lean else _lean_form(rw, norm)


@norm_rule
def keep_epsilon_from_fusion(rw: Rewriter, norm: LayerNorm) -> Value | None:
    """With a constant scale, oneDNN would fuse this form and compute with the wrong epsilon."""
    if norm.gamma is None or rw.fact(norm.gamma).constant is None:
        return None
    if has_fused_epsilon(norm) or all(node.op != "SquaredDifference" for node in norm.nodes):
        return None
    return _lean_form(rw, norm)


def absorb_norm(rw: Rewriter, norm: LayerNorm) -> None:
    rw.absorb(*norm.nodes)
    fills = (v.node for node in norm.nodes for v in node.inputs if v.node.op == "Fill")
    rw.absorb(*fills, shared=True)


def _lean_form(rw: Rewriter, norm: LayerNorm) -> Value:
    absorb_norm(rw, norm)
    # Centring first keeps the variance accurate when the mean is large.
    centred = rw.op("Sub", norm.x, row_means(rw, norm.x))
    result = rw.op("Mul", centred, inverse_deviation(rw, rw.op("Square", centred), norm.epsilon))
    if norm.gamma is not None:
        result = rw.op("Mul", result, norm.gamma)
    return result if norm.beta is None else rw.op("AddV2", result, norm.beta)


def row_means(rw: Rewriter, value: Value) -> Value:
    return rw.op("Mean", value, rw.const([len(rw.shape(value) or ()) - 1]), keep_dims=True)


def inverse_deviation(rw: Rewriter, squares: Value, epsilon: float) -> Value:
    variance = row_means(rw, squares)
    return rw.op("Rsqrt", rw.op("AddV2", variance, rw.const(epsilon, squares.dtype)))


def has_fused_epsilon(norm: LayerNorm) -> bool:
    return math.isclose(norm.epsilon, FUSED_EPSILON, rel_tol=1e-6)
