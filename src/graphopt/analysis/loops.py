"""The parts of a While loop: what stays the same, what counts, and how often it runs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.facts import Scope
from graphopt.analysis.origins import sources_through
from graphopt.ir import ARGUMENT, Graph, Node, Value, types
from graphopt.ir.traversal import ancestors, behind_identities

LOWERING = "_lower_using_switch_merge"
"""The attribute that has TensorFlow run a loop or a branch as v1 control flow."""

_PROBE_SIZES = (2, 3)


class Bound(NamedTuple):
    """A part of the condition that stops the loop when a rising counter reaches `limit`."""

    counter: int
    limit: Value
    """In the condition's graph."""
    inclusive: bool


@dataclass(frozen=True)
class Loop:
    """A snapshot. Loop variables go by position, which is the same in all their roles."""

    node: Node
    outer: Scope
    in_condition: Scope
    in_body: Scope

    @classmethod
    def at(cls, scope: Scope, node: Node) -> Loop | None:
        """None unless `node`, in the graph of `scope`, is a loop whose functions are known."""
        if node.op not in op_kinds.LOOPS or not (inner := scope.enter(node)):
            return None
        condition, body = inner
        fits = len(body.graph.results) == len(node.inputs) and len(condition.graph.results) == 1
        return cls(node, scope, condition, body) if fits else None

    @property
    def condition(self) -> Graph:
        return self.in_condition.graph

    @property
    def body(self) -> Graph:
        return self.in_body.graph

    @cached_property
    def invariants(self) -> frozenset[int]:
        return frozenset(calls.invariants(self.body))

    @cached_property
    def counters(self) -> dict[int, int]:
        """The integer scalars that change by a fixed step, and their steps."""
        return {
            index: step
            for index, value in enumerate(argument.output() for argument in self.body.arguments)
            if value.dtype in types.INDEX_TYPES and self.in_body.shape(value) == ()
            if (step := step_between(self.in_body, value, self.next_value(index)))
        }

    @cached_property
    def bounds(self) -> list[Bound]:
        return [bound for term in self._terms if (bound := self._bound(term))]

    @property
    def is_counted(self) -> bool:
        """Whether counters alone end the loop, so that its length is known when it starts."""
        return len(self.bounds) == len(self._terms)

    @property
    def stops_on_data(self) -> bool:
        """Whether the condition reads a variable that neither counts nor stays the same."""
        steady = self.invariants | self.counters.keys()
        read = ancestors(self.condition.results)
        return any(n in read and i not in steady for i, n in enumerate(self.condition.arguments))

    @cached_property
    def max_trips(self) -> int | None:
        """The most steps that the loop takes; exactly that many if `trips` is known too."""
        return min(
            (n for bound in self.bounds if (n := self._trips(bound)) is not None), default=None
        )

    @property
    def trips(self) -> int | None:
        is_known = self.is_counted and None not in map(self._trips, self.bounds)
        return self.max_trips if is_known else None

    def start(self, index: int) -> int | None:
        """The first value of an integer scalar."""
        return self.outer.of(self.node.inputs[index]).integer

    def outside(self, index: int) -> Value | int:
        """The first value of an integer scalar, as a number where that is known."""
        return self.node.inputs[index] if (known := self.start(index)) is None else known

    def limit_outside(self, bound: Bound) -> Value | int:
        known = self.in_condition.of(bound.limit).integer
        return self.outside(self.variable(bound.limit) or 0) if known is None else known

    def variable(self, value: Value) -> int | None:
        """Its position, if it is an argument of the condition or of the body."""
        return value.node.graph.arguments.index(value.node) if value.node.op == ARGUMENT else None

    def next_value(self, index: int) -> Value:
        return behind_identities(self.body.results[index].inputs[0])

    @cached_property
    def reshaped(self) -> frozenset[int]:
        """The variables whose shape is seen to change from step to step."""
        first = [self.outer.of(value).shape for value in self.node.inputs]
        found = {
            index
            for index, fact in enumerate(self.in_body.results)
            if not types.shapes_compatible(first[index], fact.shape)
        }
        if any(None in (fact.shape or ()) for fact in self.in_body.arguments):
            # Try two sizes for whatever is unknown. A result that follows the size without
            # being equal to it grows or shrinks.
            one, other = (probed(self.in_body, size) for size in _PROBE_SIZES)
            for index, argument in enumerate(one.arguments):
                shapes = argument.shape, one.results[index].shape, other.results[index].shape
                if any(
                    None not in (after, again) and after not in (before, again)
                    for before, after, again in zip(*(s or () for s in shapes), strict=False)
                ):
                    found.add(index)
        return frozenset(found - self.invariants)

    @cached_property
    def _terms(self) -> list[Node]:
        """The parts of the condition that must all hold."""
        terms = conjuncts(self.condition.results[0].inputs[0])
        known = [(term, self.in_condition.of(term.output()).small) for term in terms]
        return [term for term, value in known if value is None or not value.all()]

    def _bound(self, term: Node) -> Bound | None:
        if term.op not in op_kinds.INEQUALITIES:
            return None
        counter, limit = rising_sides(term)
        index, holder = map(self.variable, (counter, limit))
        is_fixed = self.in_condition.of(limit).integer is not None or holder in self.invariants
        if index is None or self.counters.get(index, 0) <= 0 or not is_fixed:
            return None
        return Bound(index, limit, term.op.endswith("Equal"))

    def _trips(self, bound: Bound) -> int | None:
        start, limit = self.start(bound.counter), self.in_condition.of(bound.limit).integer
        if start is None or limit is None:
            return None
        return len(range(start, limit + bound.inclusive, self.counters[bound.counter]))


def conjuncts(condition: Value) -> list[Node]:
    """The parts that LogicalAnds join."""
    joins = ("Identity", "Squeeze", "LogicalAnd")
    return [node for node in sources_through([condition.node], joins) if node.op not in joins]


def rising_sides(inequality: Node) -> list[Value]:
    """The operand that has to be smaller, and the other."""
    return [*map(behind_identities, inequality.inputs[:: 1 if "Less" in inequality.op else -1])]


def step_between(scope: Scope, counter: Value, later: Value) -> Any:
    """The fixed number that `later` adds to `counter`. None if it is computed in another way."""
    if later.node.op not in ("Add", "AddV2", "Sub"):
        return None
    left, right = map(behind_identities, later.node.inputs)
    if right == counter and later.node.op != "Sub":
        left, right = right, left
    step = scope.of(right).number if left == counter else None
    return -step if step and later.node.op == "Sub" else step


def probed(scope: Scope, size: int) -> Scope:
    """The same function, as if each unknown size of its arguments were `size`."""
    arguments = [fact.sized(lambda _: size) for fact in scope.arguments]
    return scope.facts.specialised(scope.graph, arguments)
