"""Layer and RMS normalisation over the last axis, however a library arranged the arithmetic.

A candidate is multiplied out into a polynomial, which is the same for every arrangement.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.facts import Facts
from graphopt.ir import Node, Value
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.patterns import Rule

_LAST_OPS = op_kinds.ops("Add AddV2 BiasAdd Sub Mul RealDiv")
_INNER_OPS = _LAST_OPS | op_kinds.ops("Neg Square SquaredDifference Mean Maximum Identity")
_MAX_DEPTH = 9


class _Term(NamedTuple):
    """The power of each unknown."""

    x: int = 0
    mean: int = 0
    mean_square: int = 0
    inverse_root: int = 0


_Polynomial: TypeAlias = dict[_Term, np.ndarray]
_ONE = _Term()
_VARIANCE = {_Term(mean_square=1): 1.0, _Term(mean=2): -1.0}
_MEAN_SQUARE = {_Term(mean_square=1): 1.0}


@dataclass(frozen=True)
class Norm:
    x: Value
    centred: bool
    """False for RMS normalisation."""
    epsilon: float
    scale: np.ndarray
    offset: np.ndarray


def match_norm(facts: Facts, node: Node) -> Norm | None:
    """The normalisation whose result the node is."""
    if node.op not in _LAST_OPS or node.output().dtype != "float32":
        return None
    for root in (n for n in _behind(node, 5) if n.op in ("Rsqrt", "Sqrt")):
        for reader in _behind(root, 5):
            if reader.op in ("Mean", "Square", "SquaredDifference") and (
                norm := _Expansion(facts, reader.inputs[0], root).norm(node.output())
            ):
                return norm
    return None


def _behind(start: Node, depth: int) -> Iterator[Node]:
    level = [start]
    for _ in range(depth):
        level = list({v.node: None for node in level for v in node.inputs})
        yield from level
        level = [node for node in level if node.op in _INNER_OPS]


class _Expansion:
    def __init__(self, facts: Facts, x: Value, root: Node) -> None:
        self._facts, self._x, self._root = facts, x, root
        self._shape = facts.of(x).shape or (None,)
        self._known: dict[Value, _Polynomial | None] = {}

    def norm(self, result: Value) -> Norm | None:
        width, shape = self._shape[-1], self._facts.of(result).shape
        if width is None or shape != self._shape:
            return None
        inside = dict(self._of(self._root.inputs[0], _MAX_DEPTH) or {})
        epsilon = inside.pop(_ONE, np.zeros(()))
        centred = _equals(inside, _VARIANCE)
        if epsilon.size != 1 or not (centred or _equals(inside, _MEAN_SQUARE)):
            return None
        terms = dict(self._of(result, _MAX_DEPTH) or {})
        offset, scale = terms.pop(_ONE, np.zeros(())), terms.pop(_Term(1, inverse_root=1), None)
        if scale is None:
            return None
        if not _equals(terms, {_Term(mean=1, inverse_root=1): -scale} if centred else {}):
            return None
        vectors = [np.broadcast_to(a, width).astype(np.float32) for a in (scale, offset)]
        return Norm(self._x, centred, epsilon.item(), *vectors)

    def _of(self, value: Value, depth: int) -> _Polynomial | None:
        if value not in self._known:
            self._known[value] = self._expanded(value, depth)
        return self._known[value]

    def _expanded(self, value: Value, depth: int) -> _Polynomial | None:
        node = value.node
        if value == self._x:
            return {_Term(x=1): np.ones(())}
        if node is self._root and node.op == "Rsqrt":
            return {_Term(inverse_root=1): np.ones(())}
        if (known := self._facts.of(value).constant) is not None:
            array = known.array
            is_per_channel = array.size in (1, *array.shape[-1:])
            return {_ONE: array.ravel().astype(np.float64)} if is_per_channel else None
        if node.op not in _INNER_OPS or not depth or node.attr("data_format", "NHWC") != "NHWC":
            return None
        first = self._of(node.inputs[0], depth - 1)
        if first is None or node.op == "Identity":
            return first
        if node.op in ("Neg", "Square"):
            return _sum({}, first, -1) if node.op == "Neg" else _product(first, first)
        if node.op == "Mean":
            return self._mean(node, first)
        if node.op == "RealDiv":
            divides = node.inputs[1].node is self._root and self._root.op == "Sqrt"
            return _product(first, {_Term(inverse_root=1): np.ones(())}) if divides else None
        second = self._of(node.inputs[1], depth - 1)
        return None if second is None else _combined(node.op, first, second)

    def _mean(self, node: Node, terms: _Polynomial) -> _Polynomial | None:
        axes = self._facts.of(node.inputs[1]).small
        last = (-1, len(self._shape) - 1)
        if axes is None or axes.size != 1 or axes.item() not in last or not node.attr("keep_dims"):
            return None
        result: _Polynomial = {}
        for term, factor in terms.items():
            if term.x > 2 or factor.size != 1:
                return None
            mean, square = term.mean + (term.x == 1), term.mean_square + (term.x == 2)
            result = _sum(result, {_Term(0, mean, square, term.inverse_root): factor})
        return result


def _combined(op: str, first: _Polynomial, second: _Polynomial) -> _Polynomial | None:
    if op == "Maximum":  # Keras guards a variance against rounding below zero.
        return first if _equals(first, _VARIANCE) and _equals(second, {}) else None
    if op == "Mul":
        return _product(first, second)
    total = _sum(first, second, -1 if op in ("Sub", "SquaredDifference") else 1)
    return _product(total, total) if op == "SquaredDifference" else total


def _sum(first: _Polynomial, second: _Polynomial, sign: int = 1) -> _Polynomial:
    terms = {t: np.asarray(first.get(t, 0) + sign * second.get(t, 0)) for t in first | second}
    return {term: factor for term, factor in terms.items() if factor.any()}


def _product(first: _Polynomial, second: _Polynomial) -> _Polynomial:
    result: _Polynomial = {}
    for left, a in first.items():
        for right, b in second.items():
            result = _sum(result, {_Term(*map(sum, zip(left, right, strict=True))): a * b})
    return result


def _equals(terms: _Polynomial, expected: dict) -> bool:
    return all(np.all(terms.get(t, 0) == expected.get(t, 0)) for t in terms | expected)


def spelled(rw: Rewriter, norm: Norm) -> Value:
    """The fewest passes over the tensor that plain ops allow."""
    x, axis = norm.x, rw.const([rw.rank(norm.x) - 1])
    if norm.centred:
        x = rw.op("Sub", x, rw.op("Mean", x, axis, keep_dims=True))
    spread = rw.op("Mean", rw.op("Square", x), axis, keep_dims=True)
    x = rw.op("Mul", x, rw.op("Rsqrt", rw.op("AddV2", spread, rw.const(norm.epsilon))))
    if (norm.scale != 1).any():
        x = rw.op("Mul", x, rw.const(norm.scale))
    return rw.op("AddV2", x, rw.const(norm.offset)) if norm.offset.any() else x


def norm_rule() -> Rule:
    done: set[Node] = set()

    @rule(Op(_LAST_OPS, name="node"))
    def spell_norm(rw: Rewriter, node: Node) -> Value | None:
        facts = rw.context.facts
        if node in done or (norm := match_norm(facts, node)) is None:
            return None
        readers = node.output().readers
        if len(readers) == 1 and match_norm(facts, readers[0]):
            return None
        result = spelled(rw, norm)
        done.update(rw.added)
        return result

    return spell_norm


@rule(
    Op(
        "Reshape",
        Op("FusedBatchNormV3", Any("rows"), Any("scale"), Any("offset"), name="fused"),
        name="reshape",
    )
)
def unfuse_layer_norm(
    rw: Rewriter, reshape: Node, fused: Node, rows: Value, scale: Value, offset: Value
) -> Value | None:
    """Keras 2 computes a layer norm as a batch norm with one channel for each row."""
    if not fused.attr("is_training") or fused.attr("data_format") != "NCHW":
        return None
    inner, outer = rw.shape(rows) or (), rw.shape(reshape.output()) or (None,)
    width = outer[-1]
    if width is None or rows.dtype != "float32" or (*inner[:1], *inner[2:]) != (1, width, 1):
        return None
    if not (_is_filled(rw, scale, 1) and _is_filled(rw, offset, 0)):
        return None
    x = rw.like(reshape, [rows, reshape.inputs[1]]).output()
    return spelled(rw, Norm(x, True, fused.attr("epsilon"), np.ones(width), np.zeros(width)))


def _is_filled(rw: Rewriter, value: Value, number: int) -> bool:
    known = rw.constant(value.node.inputs[1] if value.node.op == "Fill" else value)
    return known is not None and bool((known == number).all())
