"""GELU, exact or through Tanh."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from graphopt.analysis.facts import Scope
from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import reachable
from graphopt.rewriting.recognisers.polynomials import (
    ARITHMETIC,
    Expansion,
    Polynomial,
    operands_near,
)

ROOT_HALF = math.sqrt(0.5)
TANH_SCALE, CUBIC = math.sqrt(2 / math.pi), 0.044715
_GATES = ("Erfc", "Erf", "Tanh")
_GATE_DEPTH = 4
_FORMULA_DEPTH = 6


class Gelu(NamedTuple):
    """`scale * x * (1 + odd(argument))`, where odd is Erf or Tanh."""

    x: Value
    scale: float
    gate: Node
    argument: Polynomial
    nodes: list[Node]
    """The last one first."""

    @property
    def is_standard(self) -> bool:
        """Whether it has the constants of the runtimes' own GELU."""
        usual = Polynomial.of("x", times=TANH_SCALE)
        usual += Polynomial.of("x", "x", "x", times=TANH_SCALE * CUBIC)
        has_usual_gate = self.gate.op != "Tanh" or self.argument.is_close(usual)
        return has_usual_gate and math.isclose(self.scale, 0.5, rel_tol=1e-6)


def gelus_around(scope: Scope, gate: Node) -> Iterator[Gelu]:
    """The GELUs that alone read this Erfc, Erf or Tanh: the shortest, then with more factors."""
    node = gate
    for _ in range(_GATE_DEPTH):
        readers = node.output().readers
        if len(readers) != 1 or readers[0].op not in ARITHMETIC:
            return
        node = readers[0]
        yield from _gelus(scope, node, gate)


def gelu_at(scope: Scope, root: Node) -> Gelu | None:
    if root.output().dtype not in types.PRECISE_FLOATS:
        return None
    gates = (v.node for v in operands_near(root, _GATE_DEPTH) if v.node.op in _GATES)
    return next((found for gate in gates for found in _gelus(scope, root, gate)), None)


def _gelus(scope: Scope, root: Node, gate: Node) -> Iterator[Gelu]:
    near = operands_near(gate, _FORMULA_DEPTH)
    return filter(None, (_gelu_of(scope, root, x, gate) for x in near))


def _gelu_of(scope: Scope, root: Node, x: Value, gate: Node) -> Gelu | None:
    # Erfc(u) is 1 + Erf(-u).
    odd = Polynomial.of("odd") + Polynomial.of(times=gate.op == "Erfc")
    expansion = Expansion(scope, {x: Polynomial.of("x"), gate.output(): odd}, _FORMULA_DEPTH)
    argument = expansion.of(gate.inputs[0])
    if gate.op == "Erfc":
        argument = -argument
    if gate.op == "Tanh":
        linear, cubic = argument.coefficient("x"), argument.coefficient("x", "x", "x")
        is_gelu = linear > 0 and cubic > 0 and len(argument.terms) == 2
    else:
        is_gelu = argument.is_close(Polynomial.of("x", times=ROOT_HALF))
    if not is_gelu:
        return None
    result = expansion.of(root.output())
    scale = result.coefficient("x")
    expected = Polynomial.of("x", times=scale) + Polynomial.of("x", "odd", times=scale)
    if not scale or not result.is_close(expected):
        return None
    inside = {gate, *expansion.nodes}
    nodes = reachable([root], lambda n: (v.node for v in n.inputs if v.node in inside))
    return Gelu(x, scale, gate, argument, list(nodes))
