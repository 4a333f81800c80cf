"""What a Reshape or a Squeeze demands of its input's shape.

That demand may be all that stands between an input of the wrong size and a wrong answer, so a rule
may remove it only when it is sure to be met, or when another op makes it too.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphopt.analysis.fact import Dim, Entry, Factors, factored, quotient
from graphopt.analysis.facts import Scope
from graphopt.analysis.failures import cannot_fail
from graphopt.ir import Node, Value

_MAX_DEPTH = 16


class Demand(NamedTuple):
    """A number of elements: `number` times the `symbols`, or any multiple of that."""

    number: int
    symbols: Counter[Dim]
    is_open: bool = False

    def follows_from(self, other: "Demand | None") -> bool:
        if other is None or not self.is_open:
            return self == other
        return self.number > 0 and not other.number % self.number and self.symbols <= other.symbols


def demand_of_target(sizes: Sequence[Entry]) -> Demand | None:
    return _demand([factored([size]) for size in sizes])


def demand_of(scope: Scope, reshape: Node) -> Demand | None:
    """None when the target is not known, even in terms of other sizes."""
    elements = _elements(scope, reshape.inputs[1], _MAX_DEPTH) if reshape.op == "Reshape" else None
    return None if elements is None else _demand(elements)


def fits(scope: Scope, reshape: Node, value: Value) -> bool:
    """Whether `value` is sure to have as many elements as the Reshape asks for."""
    demand, sizes = demand_of(scope, reshape), scope.of(value).sizes
    if demand is None:
        return False
    return demand.follows_from(Demand(1, Counter(), True)) or (
        sizes is not None and demand.follows_from(demand_of_target(sizes))
    )


def checks_nothing(scope: Scope, node: Node) -> bool:
    """For a Reshape, a Squeeze or an ExpandDims: whether it accepts any input that can reach it."""
    if node.op != "Reshape":
        return cannot_fail(scope, node)
    x, target = node.inputs
    is_own_shape = target.node.op == "Shape" and target.node.inputs == [x]
    return is_own_shape or fits(scope, node, x)


def is_implied(scope: Scope, node: Node, later: Demand | None) -> bool:
    """Whether the node accepts every input whose elements meet the `later` demand."""
    demand = demand_of(scope, node)
    return checks_nothing(scope, node) or (demand is not None and demand.follows_from(later))


def _demand(elements: list[Factors | None]) -> Demand | None:
    fixed = [element for element in elements if element is None or element[0] != -1]
    product, open_count = _product(fixed), len(elements) - len(fixed)
    return None if product is None or open_count > 1 else Demand(*product, bool(open_count))


def _product(factors: Iterable[Factors | None]) -> Factors | None:
    number, symbols = 1, Counter[Dim]()
    for factor in factors:
        if factor is None or factor[0] < 0:
            return None
        number, symbols = number * factor[0], symbols + factor[1]
    return number, symbols


def _elements(scope: Scope, value: Value, depth: int) -> list[Factors | None] | None:
    """Facts follow sizes that are copied. This also follows those that are multiplied."""
    node, known = value.node, scope.of(value).elements
    if known is None:
        return None
    found = [factored([entry]) for entry in known]
    if None not in found or not depth or node.name in node.graph.fed:
        return found
    if node.op == "Size":
        sizes = scope.of(node.inputs[0]).sizes
        return [None if sizes is None else factored(sizes)]
    if node.op not in ("Pack", "ConcatV2", "Identity", "Cast", "Prod", "Mul", "FloorDiv"):
        return found
    inputs = node.inputs[:-1] if node.op in ("ConcatV2", "Prod") else node.inputs
    parts = [e for part in inputs for e in _elements(scope, part, depth - 1) or [None]]
    if node.op in ("Prod", "Mul", "FloorDiv"):
        parts = [_quotient(*parts[:2]) if node.op == "FloorDiv" else _product(parts)]
    return parts if len(parts) == len(found) else found


def _quotient(top: Factors | None, bottom: Factors | None) -> Factors | None:
    return quotient(top, bottom) if top and bottom and min(top[0], bottom[0]) > 0 else None
