"""Recognises a layer norm over the last axis, whichever library wrote it."""

from typing import NamedTuple

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import same_size
from graphopt.analysis.facts import Scope
from graphopt.analysis.failures import fits
from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import reachable, sole_reader
from graphopt.rewriting.recognisers.polynomials import (
    ARITHMETIC,
    Expansion,
    Polynomial,
    monomial,
    operands_near,
    scalar,
    symbols_of,
)

_IN_VARIANCE = ARITHMETIC | {"Mean", "Maximum", "StopGradient"}
_OUTPUT_DEPTH = 5
_VARIANCE_DEPTH = 10

# The input, its mean, that mean without a gradient, its mean square, and one over its deviation.
_X, _MEAN, _HELD, _SQUARES, _INVERSE = (
    Polynomial.of(name) for name in ("x", "mean", "held", "squares", "inverse")
)
_VARIANCE = _SQUARES - _MEAN * _MEAN
_VARIANCE_ABOUT_HELD = _VARIANCE + (_MEAN - _HELD) * (_MEAN - _HELD)


class LayerNorm(NamedTuple):
    """`(x - mean) / sqrt(variance + epsilon) * gamma + beta`"""

    x: Value
    epsilon: float
    gamma: Value | None
    beta: Value | None
    nodes: list[Node]


def whole_norm_at(scope: Scope, end: Node) -> LayerNorm | None:
    """The norm that ends at the node, unless its scale or its offset is still to come."""
    norm, reader = _norm_at(scope, end), sole_reader(end)
    longer = _norm_at(scope, reader) if norm and reader else None
    return None if norm and longer and longer.x == norm.x else norm


def _norm_at(scope: Scope, end: Node) -> LayerNorm | None:
    if end.op not in ARITHMETIC - {"Identity"} | {"Reshape"}:
        return None
    if end.output().dtype not in types.PRECISE_FLOATS:
        return None
    near = [] if end.op == "Reshape" else operands_near(end, _OUTPUT_DEPTH)
    for value in [end.output(), *near]:
        norm = None
        if value.node.op == "Reshape":
            norm = _through_batch_norm(scope, end, value.node)
        elif value.node.op in ("Rsqrt", "Sqrt"):
            norm = _through_arithmetic(scope, end, value.node)
        if norm is not None:
            return norm
    return None


class _Statistics(Expansion):
    """Also expands means over the last axis, and the root of the variance."""

    def __init__(self, scope: Scope, x: Value) -> None:
        super().__init__(scope, {x: _X}, _VARIANCE_DEPTH)
        self._last_axis = [-1], [len(scope.shape(x) or ()) - 1]
        self.deviation: Value | None = None

    def expand(self, node: Node, depth: int) -> Polynomial | None:
        if node.op in op_kinds.DIVISIONS and node.inputs[1] == self.deviation:
            return self.of(node.inputs[0], depth) * _INVERSE
        if node.op not in _IN_VARIANCE - ARITHMETIC:
            return super().expand(node, depth)
        operand = self.of(node.inputs[0], depth)
        if node.op == "StopGradient":
            return _HELD if operand.is_close(_MEAN) else None
        if node.op == "Maximum":
            is_idle = scalar(self.scope, node.inputs[1]) == 0 and operand.is_close(_VARIANCE)
            return operand if is_idle else None
        if self.scope.of(node.inputs[1]).listed not in self._last_axis:
            return None
        return _mean(operand) if node.attr("keep_dims") else None


def _mean(operand: Polynomial) -> Polynomial | None:
    terms = []
    for term, coefficient in operand.terms.items():
        symbols = symbols_of(term)
        power, rest = symbols.count("x"), [symbol for symbol in symbols if symbol != "x"]
        if power > 2 or not {"mean", "held", "squares"}.issuperset(rest):
            return None
        terms.append((monomial(*rest, *([], ["mean"], ["squares"])[power]), coefficient))
    return Polynomial(terms)


def _through_arithmetic(scope: Scope, end: Node, root: Node) -> LayerNorm | None:
    near = operands_near(root, _VARIANCE_DEPTH, _IN_VARIANCE)
    for x in dict.fromkeys(v.node.inputs[0] for v in reversed(near) if v.node.op == "Mean"):
        statistics = _Statistics(scope, x)
        shifted = statistics.of(root.inputs[0])
        epsilon = shifted.coefficient()
        variance = shifted - Polynomial.of(times=epsilon)
        if not (variance.is_close(_VARIANCE) or variance.is_close(_VARIANCE_ABOUT_HELD)):
            continue
        if root.op == "Rsqrt":
            statistics.known[root.output()] = _INVERSE
        else:
            statistics.deviation = root.output()
        if (norm := _with_affine(statistics, end, x, epsilon, [root])) is not None:
            return norm
    return None


def _through_batch_norm(scope: Scope, end: Node, back: Node) -> LayerNorm | None:
    """Keras 2 lays the rows out as the channels of one image, and normalises those."""
    norm, port = back.inputs[0]
    if norm.op not in op_kinds.BATCH_NORMS or port or norm.inputs[0].node.op != "Reshape":
        return None
    image, scale, offset = norm.inputs[:3]
    x = image.node.inputs[0]
    before, after, shape = scope.of(x).sizes, scope.of(back.output()).sizes, scope.shape(image)
    if not before or not after or not shape or len(before) != len(after):
        return None
    is_layer_norm = (
        norm.pick("is_training", "data_format") == {"is_training": True, "data_format": "NCHW"}
        and isinstance(before[-1], int)
        and (shape[0], *shape[2:]) == (1, before[-1], 1)
        and all(map(same_size, before, after))
        and all(fits(scope, reshape, x) for reshape in (image.node, back))
        and _is_filled_with(scope, scale, 1)
        and _is_filled_with(scope, offset, 0)
    )
    if not is_layer_norm:
        return None
    expansion = Expansion(scope, {back.output(): (_X - _MEAN) * _INVERSE}, _OUTPUT_DEPTH)
    return _with_affine(expansion, end, x, norm.attr("epsilon"), [back, norm, image.node])


def _is_filled_with(scope: Scope, value: Value, number: float) -> bool:
    known = scope.constant(value.node.inputs[1] if value.node.op == "Fill" else value)
    return known is not None and bool((known == number).all())


def _with_affine(
    expansion: Expansion, end: Node, x: Value, epsilon: float, core: list[Node]
) -> LayerNorm | None:
    result = expansion.of(end.output())
    gamma = beta = None
    for term in result.terms:
        symbols = symbols_of(term)
        for value in (symbol for symbol in symbols if isinstance(symbol, Value)):
            gamma, beta = (gamma, value) if len(symbols) == 1 else (value, beta)
    expected = (_X - _MEAN) * _INVERSE * (Polynomial.of(gamma) if gamma else Polynomial.of())
    if not result.is_close(expected + (Polynomial.of(beta) if beta else Polynomial())):
        return None
    if not all(_is_per_channel(expansion.scope, value, x) for value in (gamma, beta) if value):
        return None
    inside = {*core, *expansion.nodes}
    nodes = reachable([end], lambda node: (v.node for v in node.inputs if v.node in inside))
    return LayerNorm(x, epsilon, gamma, beta, list(nodes))


def _is_per_channel(scope: Scope, value: Value, x: Value) -> bool:
    shape, full = scope.shape(value), scope.shape(x)
    if not shape or not full or len(shape) > len(full):
        return False
    return shape[-1] is not None and shape[-1] == full[-1] and set(shape[:-1]) <= {1}
