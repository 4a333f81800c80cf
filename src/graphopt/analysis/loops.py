"""The parts of a While loop: what stays the same, what counts, and how often it runs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import Fact
from graphopt.analysis.facts import Scope
from graphopt.analysis.variables import behind_identities
from graphopt.ir import Graph, Node, Value, types
from graphopt.ir.traversal import ancestors

LOWERING = "_lower_using_switch_merge"
"""The attribute that has TensorFlow run a loop or a branch as v1 control flow."""

_MIRRORED = {"Greater": "Less", "GreaterEqual": "LessEqual"}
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
        """The variables that the body hands on as they came."""
        return frozenset(
            index
            for index, argument in enumerate(self.body.arguments)
            if self.next_value(index).node is argument
        )

    @cached_property
    def counters(self) -> dict[int, int]:
        """The integer scalars that change by a fixed step, and their steps."""
        steps = {index: self._step(index) for index in range(len(self.body.arguments))}
        return {index: step for index, step in steps.items() if step}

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
        return integer(self.outer.of(self.node.inputs[index]))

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

    def _step(self, index: int) -> int | None:
        argument, update = self.body.arguments[index].output(), self.next_value(index).node
        if argument.dtype not in types.INDEX_TYPES or update.op not in ("Add", "AddV2", "Sub"):
            return None
        if self.in_body.shape(argument) != ():
            return None
        left, right = map(behind_identities, update.inputs)
        if right == argument and update.op != "Sub":
            left, right = right, left
        step = integer(self.in_body.of(right)) if left == argument else None
        return -step if step and update.op == "Sub" else step

    @cached_property
    def _terms(self) -> list[Node]:
        """The parts of the condition that must all hold."""
        terms = conjuncts(self.condition.results[0].inputs[0])
        known = [(term, self.in_condition.of(term.output()).small) for term in terms]
        return [term for term, value in known if value is None or not value.all()]

    def _bound(self, term: Node) -> Bound | None:
        op = _MIRRORED.get(term.op, term.op)
        if op not in ("Less", "LessEqual"):
            return None
        counter, limit = map(behind_identities, term.inputs[:: 1 if op == term.op else -1])
        arguments = self.condition.arguments
        index = arguments.index(counter.node) if counter.node in arguments else -1
        is_fixed = integer(self.in_condition.of(limit)) is not None or (
            limit.node in arguments and arguments.index(limit.node) in self.invariants
        )
        rises = self.counters.get(index, 0) > 0
        return Bound(index, limit, op == "LessEqual") if rises and is_fixed else None

    def _trips(self, bound: Bound) -> int | None:
        start, limit = self.start(bound.counter), integer(self.in_condition.of(bound.limit))
        if start is None or limit is None:
            return None
        return len(range(start, limit + bound.inclusive, self.counters[bound.counter]))


def conjuncts(condition: Value) -> list[Node]:
    """The parts that LogicalAnds join."""
    terms, pending = [], [condition]
    while pending:
        node = behind_identities(pending.pop()).node
        if node.op == "LogicalAnd":
            pending += node.inputs
        else:
            terms.append(node)
    return terms


def integer(fact: Fact) -> int | None:
    """The value of a known integer scalar."""
    known = fact.small
    return int(known) if known is not None and known.ndim == 0 and known.dtype.kind == "i" else None


def probed(scope: Scope, size: int) -> Scope:
    """The same function, as if each unknown size of its arguments were `size`."""
    arguments = [fact.sized(lambda _: size) for fact in scope.arguments]
    return scope.facts.specialised(scope.graph, arguments)
