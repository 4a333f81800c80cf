"""Shape arithmetic, done ahead of time on symbols."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeAlias

from graphopt.analysis.fact import Dim
from graphopt.ir import Value
from graphopt.rewriting.recognisers.polynomials import Polynomial, monomial, symbols_of

# With larger factors, a sum of sizes might wrap round.
_SAFE_FACTOR = 1 << 10


@dataclass(frozen=True)
class Formula:
    """A sum of products of numbered symbols."""

    terms: tuple[tuple[tuple[int, ...], int], ...]

    @property
    def symbols(self) -> set[int]:
        return {symbol for symbols, _ in self.terms for symbol in symbols}

    def __add__(self, other: Amount) -> Amount:
        return _amount(_polynomial(self) + _polynomial(other))

    def __mul__(self, other: Amount) -> Amount:
        return _amount(_polynomial(self) * _polynomial(other))

    def __neg__(self) -> Amount:
        return self * -1

    def __sub__(self, other: Amount) -> Amount:
        return self + -other

    def __rsub__(self, other: Amount) -> Amount:
        return -self + other

    def __radd__(self, other: Amount) -> Amount:
        return self + other

    def __rmul__(self, other: Amount) -> Amount:
        return self * other


Amount: TypeAlias = int | Formula


def _polynomial(amount: Amount) -> Polynomial:
    terms = amount.terms if isinstance(amount, Formula) else [((), amount)]
    return Polynomial((monomial(*symbols), factor) for symbols, factor in terms)


def _amount(polynomial: Polynomial) -> Amount:
    def numbers(symbols: list[Hashable]) -> tuple[int, ...]:
        return tuple(sorted(symbol for symbol in symbols if isinstance(symbol, int)))

    terms = [(numbers(symbols_of(term)), int(factor)) for term, factor in polynomial.terms.items()]
    if any(symbols for symbols, _ in terms):
        return Formula(tuple(sorted(terms, reverse=True)))
    return int(polynomial.coefficient())


class Algebra:
    """What is known of the symbols inside one function."""

    def __init__(self) -> None:
        self.sources: list[Dim | Value] = []
        """By symbol: the size, or the integer scalar, that it stands for."""
        self._symbols: dict[Dim | Value, int] = {}
        self._equal: dict[Amount, Amount] = {}
        self._ranges: dict[int, tuple[Amount, Amount]] = {}

    def nested(self) -> Algebra:
        """What holds in a loop's body or in a branch need not hold outside."""
        inner = copy.copy(self)
        inner._equal, inner._ranges = dict(self._equal), dict(self._ranges)
        return inner

    def symbol(self, source: Dim | Value) -> Formula:
        if source not in self._symbols:
            self._symbols[source] = len(self.sources)
            self.sources.append(source)
        return Formula((((self._symbols[source],), 1),))

    def plainest(self, amount: Amount) -> Amount:
        """The same one for all that are known to be equal."""
        while amount in self._equal:
            amount = self._equal[amount]
        return amount

    def same(self, first: Amount, second: Amount) -> bool:
        return self.plainest(first) == self.plainest(second)

    def unite(self, first: Amount, second: Amount) -> None:
        """Record that the two are equal. The one of the older symbols stands for both."""
        kept, other = sorted(map(self.plainest, (first, second)), key=_age)
        if isinstance(other, Formula) and kept != other:
            self._equal[other] = kept

    def bound(self, counter: Formula, low: Amount, high: Amount) -> None:
        if self.is_small(low) and self.is_small(high):
            self._ranges[min(counter.symbols)] = low, high

    def is_small(self, amount: Amount) -> bool:
        """Whether it is made of sizes and counters, so that no integer type wraps it round."""
        return isinstance(amount, int) or (
            all(isinstance(self.sources[s], Dim) or s in self._ranges for s in amount.symbols)
            and all(abs(f) <= _SAFE_FACTOR ** (1 if held else 3) for held, f in amount.terms)
        )

    def at_least(self, first: Amount, second: Amount) -> bool:
        """Whether that can be proven."""
        if self.same(first, second):
            return True
        if not (self.is_small(first) and self.is_small(second)):
            return False
        excess = self.plainest(first) - self.plainest(second)
        while isinstance(excess, Formula) and (counters := excess.symbols & self._ranges.keys()):
            counter = max(counters)
            held = [term for term in excess.terms if counter in term[0]]
            if [symbols for symbols, _ in held] != [(counter,)]:
                return False
            factor = held[0][1]
            excess = excess - Formula((held[0],)) + factor * self._ranges[counter][factor < 0]
        return excess >= 0 if isinstance(excess, int) else all(f > 0 for _, f in excess.terms)


def _age(amount: Amount) -> int:
    return -1 if isinstance(amount, int) else max(amount.symbols)
