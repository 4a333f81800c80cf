"""Reads a piece of arithmetic as a polynomial, so that one formula matches however it is spelt."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeAlias

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.facts import Scope
from graphopt.ir import Node, Value, types

ARITHMETIC = op_kinds.DIVISIONS | op_kinds.ops(
    "Add AddV2 Sub Mul Neg Square SquaredDifference Pow BiasAdd Identity"
)
_MAX_TERMS = 16

Monomial: TypeAlias = frozenset[tuple[Hashable, int]]
"""Symbols and their powers."""


def monomial(*symbols: Hashable) -> Monomial:
    return frozenset(Counter(symbols).items())


def symbols_of(term: Monomial) -> list[Hashable]:
    return [symbol for symbol, power in term for _ in range(power)]


class Polynomial:
    def __init__(self, terms: Iterable[tuple[Monomial, float]] = ()) -> None:
        sums: dict[Monomial, float] = {}
        for term, coefficient in terms:
            sums[term] = sums.get(term, 0) + coefficient
        self.terms: Mapping[Monomial, float] = {t: c for t, c in sums.items() if c}

    @classmethod
    def of(cls, *symbols: Hashable, times: float = 1) -> Polynomial:
        return cls([(monomial(*symbols), times)])

    def coefficient(self, *symbols: Hashable) -> float:
        return self.terms.get(monomial(*symbols), 0)

    def is_close(self, other: Polynomial) -> bool:
        """Equal up to the rounding of constants to float32."""
        return self.terms.keys() == other.terms.keys() and all(
            math.isclose(c, other.terms[term], rel_tol=1e-6) for term, c in self.terms.items()
        )

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial([*self.terms.items(), *other.terms.items()])

    def __neg__(self) -> Polynomial:
        return Polynomial((term, -c) for term, c in self.terms.items())

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        return Polynomial(
            (monomial(*symbols_of(left), *symbols_of(right)), a * b)
            for left, a in self.terms.items()
            for right, b in other.terms.items()
        )


def scalar(scope: Scope, value: Value) -> float | None:
    known = scope.of(value).scalar if value.dtype in types.PRECISE_FLOATS else None
    return float(known) if known is not None and math.isfinite(known) else None


def operands_near(node: Node, depth: int, through: frozenset[str] = ARITHMETIC) -> list[Value]:
    """What the node reads through up to `depth` levels of such ops, nearest first."""
    found: dict[Value, None] = {}
    level = [node]
    for _ in range(depth):
        values = dict.fromkeys(v for reader in level for v in reader.inputs if v not in found)
        found.update(values)
        level = [value.node for value in values if value.node.op in through]
    return list(found)


class Expansion:
    """Expands what is computed from the `known` values. Any other value is a symbol of its own."""

    def __init__(self, scope: Scope, known: Mapping[Value, Polynomial], depth: int) -> None:
        self.scope = scope
        self.known = dict(known)
        self._depth = depth
        self._expanded: dict[Value, None] = {}
        self._leaves: dict[Value, Polynomial] = {}

    def of(self, value: Value, depth: int = 0) -> Polynomial:
        if value in self.known:
            return self.known[value]
        if value in self._leaves:
            return self._leaves[value]
        if (number := scalar(self.scope, value)) is not None:
            return Polynomial.of(times=number)
        result = None
        if depth < self._depth and not value.port and not calls.has_custom_gradient(value.node):
            result = self.expand(value.node, depth + 1)
        is_derived = result is not None and any(v in self.known for v in value.node.inputs)
        if result is None or not is_derived or len(result.terms) > _MAX_TERMS:
            return self._leaves.setdefault(value, Polynomial.of(value))
        self._expanded[value] = None
        return self.known.setdefault(value, result)

    def expand(self, node: Node, depth: int) -> Polynomial | None:
        if node.op not in ARITHMETIC or node.attr("data_format") == "NCHW":
            return None
        first, *rest = (self.of(value, depth) for value in node.inputs)
        if not rest:
            return {"Neg": -first, "Square": first * first, "Identity": first}[node.op]
        second, number = rest[0], scalar(self.scope, node.inputs[1])
        if node.op in op_kinds.DIVISIONS:
            return first * Polynomial.of(times=1 / number) if number else None
        if node.op == "Pow":
            return math.prod([first] * (int(number) - 1), start=first) if number in (2, 3) else None
        if node.op == "SquaredDifference":
            return (first - second) * (first - second)
        if node.op == "Mul":
            return first * second
        return first - second if node.op == "Sub" else first + second

    @property
    def nodes(self) -> list[Node]:
        return [value.node for value in self._expanded]
