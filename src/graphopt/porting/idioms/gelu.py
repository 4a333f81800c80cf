"""GELU, however a library wrote it. It is told by its values, not by its ops."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphopt.analysis.tails import why_tail_matters
from graphopt.ir import Node, Value
from graphopt.ir.traversal import reachable
from graphopt.passes.dense.polynomials import operands_near
from graphopt.rewriting import Op, Rewriter, rule
from graphopt.rewriting.patterns import Rule

_erf = np.vectorize(math.erf)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "Pow": np.power,
    "Neg": np.negative,
    "Square": np.square,
    "Tanh": np.tanh,
    "Erf": _erf,
    "Erfc": lambda x: 1 - _erf(x),
}
_TANH_SCALE, _CUBIC = math.sqrt(2 / math.pi), 0.044715
_PROBES = np.array([-30, -4.1, -2.3, -0.9, -0.2, 0.4, 1.3, 2.7, 5.2, 30])
_EXACT = 0.5 * _PROBES * (1 + _erf(_PROBES / math.sqrt(2)))
_APPROXIMATE = 0.5 * _PROBES * (1 + np.tanh(_TANH_SCALE * (_PROBES + _CUBIC * _PROBES**3)))
_SUMS = ("Add", "AddV2", "Sub")
_MAX_DEPTH = 10


def gelu_rule() -> Rule:
    done: set[Node] = set()

    @rule(Op("Mul", name="product"))
    def spell_gelu(rw: Rewriter, product: Node) -> Value | None:
        if product in done or (found := _match(rw, product)) is None:
            return None
        x, sigmoid = found
        if sigmoid is _exact and _needs_erfc(rw, product):
            return None
        formula = reachable([product.output()], lambda v: () if v == x else _operands(v))
        rw.absorb(*(v.node for v in formula if v != x and _operands(v)), shared=True)
        half = rw.op("Mul", rw.const(0.5), x)
        result = rw.op("Mul", half, rw.op("AddV2", rw.const(1.0), sigmoid(rw, x)))
        done.add(result.node)
        return result

    return spell_gelu


def _operands(value: Value) -> list[Value]:
    return value.node.inputs if value.node.op in _FUNCTIONS else []


def _needs_erfc(rw: Rewriter, product: Node) -> bool:
    if all(value.node.op != "Erfc" for value in operands_near(product, _MAX_DEPTH)):
        return False
    return why_tail_matters(rw.context.facts, product.output(), is_activation=True) is not None


def is_gelu_part(rw: Rewriter, erf: Node) -> bool:
    products = reachable([erf], lambda n: n.output().readers if n is erf or n.op in _SUMS else ())
    last = [*products, *(r for node in products if node.op == "Mul" for r in node.output().readers)]
    return any(_match(rw, node) is not None for node in last)


def _match(rw: Rewriter, product: Node) -> tuple[Value, Callable[[Rewriter, Value], Value]] | None:
    if product.op != "Mul" or product.output().dtype != "float32":
        return None
    factors = [inner for v in product.inputs if v.node.op == "Mul" for inner in v.node.inputs]
    for x in [*product.inputs, *factors]:
        with np.errstate(all="ignore"):
            values = _evaluated(rw, product.output(), x, _MAX_DEPTH)
        for expected, sigmoid in ((_EXACT, _exact), (_APPROXIMATE, _approximate)):
            if values is not None and np.allclose(values, expected, rtol=1e-6, atol=1e-6):
                return x, sigmoid
    return None


def _exact(rw: Rewriter, x: Value) -> Value:
    return rw.op("Erf", rw.op("RealDiv", x, rw.const(math.sqrt(2))))


def _approximate(rw: Rewriter, x: Value) -> Value:
    cubic = rw.op("Mul", rw.const(_CUBIC), rw.op("Pow", x, rw.const(3.0)))
    return rw.op("Tanh", rw.op("Mul", rw.const(_TANH_SCALE), rw.op("AddV2", x, cubic)))


def _evaluated(rw: Rewriter, value: Value, x: Value, depth: int) -> np.ndarray | None:
    """`value` at the probes, if it is a formula of `x` and scalars."""
    if value == x:
        return _PROBES
    if value.node.op not in _FUNCTIONS or not depth:
        known = rw.fact(value).small
        return known.astype(np.float64) if known is not None and known.ndim == 0 else None
    operands = []
    for source in value.node.inputs:
        if (operand := _evaluated(rw, source, x, depth - 1)) is None:
            return None
        operands.append(operand)
    return np.asarray(_FUNCTIONS[value.node.op](*operands))
