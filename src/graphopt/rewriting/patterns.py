"""Patterns describe the nodes that a rule replaces, and name the parts that it needs."""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from graphopt.ir import Node, Value

_COMMUTATIVE = frozenset({"Add", "AddV2", "Mul", "Maximum", "Minimum", "SquaredDifference"})


@dataclass(frozen=True)
class Match:
    bindings: dict[str, Node | Value] = field(default_factory=dict)
    nodes: tuple[Node, ...] = ()
    shared: tuple[Node, ...] = ()
    """The matched nodes that may have other readers."""

    def bind(self, name: str | None, item: Node | Value) -> Iterator[Match]:
        """A name that appears twice in a pattern must be the same thing twice."""
        if name is None:
            yield self
        elif self.bindings.get(name, item) == item:
            yield replace(self, bindings={**self.bindings, name: item})


class Any:
    """Any value. The rule gets it as the argument `name`."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name

    def match(self, value: Value, so_far: Match) -> Iterator[Match]:
        return so_far.bind(self.name, value)


class Op:
    """A node of one of the `ops`, whose first inputs match `inputs`.

    The rule gets the node as the argument `name`. Below the root, a match is declined when the
    node has other readers, unless it is `shared`. Add and Mul match in either order.
    """

    def __init__(
        self,
        ops: str | Iterable[str],
        *inputs: Pattern,
        name: str | None = None,
        shared: bool = False,
    ) -> None:
        self.ops = frozenset([ops] if isinstance(ops, str) else ops)
        self.inputs, self.name, self.shared = inputs, name, shared

    def match(self, value: Value, so_far: Match) -> Iterator[Match]:
        node = value.node
        if node.op not in self.ops or value.port:
            return
        shared = (*so_far.shared, node) if self.shared else so_far.shared
        inputs = node.inputs
        if len(inputs) < len(self.inputs):
            return
        swaps = node.op in _COMMUTATIVE and self.inputs and inputs[0] != inputs[1]
        for match in Match(so_far.bindings, (*so_far.nodes, node), shared).bind(self.name, node):
            for order in [inputs, inputs[::-1]] if swaps else [inputs]:
                yield from _match_all(self.inputs, order, match)


class Either:
    """Any of several patterns. Give the rule a default for a name that only some of them bind."""

    def __init__(self, *options: Pattern) -> None:
        self.options = options

    def match(self, value: Value, so_far: Match) -> Iterator[Match]:
        for option in self.options:
            yield from option.match(value, so_far)


Pattern: TypeAlias = Any | Op | Either


def _match_all(patterns: Sequence[Pattern], values: list[Value], so_far: Match) -> Iterator[Match]:
    if not patterns:
        yield so_far
        return
    for match in patterns[0].match(values[0], so_far):
        yield from _match_all(patterns[1:], values[1:], match)


Replacement: TypeAlias = Value | Sequence[Value] | None


@dataclass(frozen=True)
class Rule:
    pattern: Op
    build: Callable[..., Replacement]
    checked: bool = True
    stateful: bool = False

    @property
    def name(self) -> str:
        return self.build.__name__.strip("_").replace("_", " ")


def rule(
    pattern: Op, *, checked: bool = True, stateful: bool = False
) -> Callable[[Callable[..., Replacement]], Rule]:
    """Make a rule from `build(rewriter, **named_parts)`.

    It returns the root's new outputs, or None when the match is not its business at all.
    `checked=False` skips the comparison of the region on random inputs. `stateful=True` lets
    the rule replace a root that reads or writes state, and makes that its own responsibility.
    """
    return lambda build: Rule(pattern, build, checked, stateful)


def bindings(pattern: Pattern, value: Value) -> Iterator[dict[str, typing.Any]]:
    """The named parts of each match, for a recogniser that needs no Rewriter."""
    return (match.bindings for match in pattern.match(value, Match()))
