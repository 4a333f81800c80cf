"""Cheaper spellings of GELU and softmax, and swish without its training wrapper."""

import math
from typing import Annotated, Literal, NamedTuple

from graphopt.analysis import calls
from graphopt.analysis.tails import why_tail_matters
from graphopt.ir import Node, Value
from graphopt.ir.traversal import reachable
from graphopt.passes.dense.polynomials import (
    ADDS,
    ARITHMETIC,
    DIVISIONS,
    PRECISE_FLOATS,
    Expansion,
    Polynomial,
    operands_near,
    scalar,
)
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule

_ROOT_HALF = math.sqrt(0.5)
_GATES = ("Erfc", "Erf", "Tanh")
_GATE_DEPTH = 4
_FORMULA_DEPTH = 6
_OPS_IN_ERF_FORM = 5


@register_pass("activations")
def activations(
    context: PassContext,
    *,
    gelu: Annotated[
        Literal["erf", "foldable"],
        "erf is what oneDNN fuses; foldable leaves two factors for fold-affine to absorb",
    ] = "erf",
) -> None:
    """Compute GELU with fewer and cheaper ops, and drop a constant added before a softmax."""

    @rule(Op({"Mul"} | DIVISIONS))
    def cheaper_gelu(rw: Rewriter) -> Value | None:
        found = _gelu_at(rw, rw.root)
        if found is None or _is_scaled_further(rw):
            return None
        is_short = found.gate.op == "Erf" and len(found.nodes) <= _OPS_IN_ERF_FORM
        is_foldable = len(found.gate.inputs[0].readers) > 1
        if is_short and (gelu == "erf" or is_foldable):
            return None
        rw.absorb(*found.nodes)
        if found.gate.op == "Erfc":
            reason = why_tail_matters(context.facts, rw.root.output(), is_activation=True)
            rw.require(reason is None, reason or "")
        if found.gate.op == "Tanh":
            return _sigmoid_form(rw, found)
        return _erf_form(rw, found) if gelu == "erf" else _foldable_form(rw, found)

    apply_rules(context, [cheaper_gelu, drop_softmax_shift])


class _Gelu(NamedTuple):
    """`scale * x * (1 + odd(argument))`, where odd is Erf or Tanh."""

    x: Value
    scale: float
    gate: Node
    argument: Polynomial
    nodes: list[Node]


def gelu_around(rw: Rewriter, gate: Node) -> Node | None:
    """The last node of the GELU that alone reads this Erfc, Erf or Tanh."""
    node = gate
    for _ in range(_GATE_DEPTH):
        readers = node.output().readers
        if len(readers) != 1 or readers[0].op not in ARITHMETIC:
            return None
        node = readers[0]
        if any(_gelu_of(rw, node, x, gate) for x in operands_near(gate, _FORMULA_DEPTH)):
            return node
    return None


def _gelu_at(rw: Rewriter, root: Node) -> _Gelu | None:
    if root.output().dtype not in PRECISE_FLOATS:
        return None
    for gate in (v.node for v in operands_near(root, _GATE_DEPTH) if v.node.op in _GATES):
        for x in operands_near(gate, _FORMULA_DEPTH):
            if (found := _gelu_of(rw, root, x, gate)) is not None:
                return found
    return None


def _gelu_of(rw: Rewriter, root: Node, x: Value, gate: Node) -> _Gelu | None:
    # Erfc(u) is 1 + Erf(-u).
    odd = Polynomial.of("odd") + Polynomial.of(times=gate.op == "Erfc")
    expansion = Expansion(rw, {x: Polynomial.of("x"), gate.output(): odd}, _FORMULA_DEPTH)
    argument = expansion.of(gate.inputs[0])
    if gate.op == "Erfc":
        argument = -argument
    if gate.op == "Tanh":
        linear, cubic = argument.coefficient("x"), argument.coefficient("x", "x", "x")
        is_gelu = linear > 0 and cubic > 0 and len(argument.terms) == 2
    else:
        is_gelu = argument.is_close(Polynomial.of("x", times=_ROOT_HALF))
    if not is_gelu:
        return None
    result = expansion.of(root.output())
    scale = result.coefficient("x")
    expected = Polynomial.of("x", times=scale) + Polynomial.of("x", "odd", times=scale)
    if not scale or not result.is_close(expected):
        return None
    inside = {gate, *expansion.nodes}
    nodes = reachable([root], lambda n: (v.node for v in n.inputs if v.node in inside))
    return _Gelu(x, scale, gate, argument, list(nodes))


def _is_scaled_further(rw: Rewriter) -> bool:
    """A last factor belongs to the formula too, which then matches at that node."""
    readers = rw.root.output().readers
    return (
        len(readers) == 1
        and rw.root.name not in rw.graph.pinned
        and readers[0].op == "Mul"
        and any(scalar(rw, value) for value in readers[0].inputs)
    )


def _times(rw: Rewriter, value: Value, factor: float) -> Value:
    if math.isclose(factor, 1, rel_tol=1e-7):
        return value
    return rw.op("Mul", value, rw.const(factor, value.dtype))


def _one_plus_erf(rw: Rewriter, value: Value) -> Value:
    return rw.op("AddV2", rw.op("Erf", value), rw.const(1, value.dtype))


def _erf_form(rw: Rewriter, gelu: _Gelu) -> Value:
    gate = _one_plus_erf(rw, _times(rw, gelu.x, _ROOT_HALF))
    return rw.op("Mul", _times(rw, gate, gelu.scale), gelu.x)


def _foldable_form(rw: Rewriter, gelu: _Gelu) -> Value:
    scaled = _times(rw, gelu.x, _ROOT_HALF)
    return _times(rw, rw.op("Mul", _one_plus_erf(rw, scaled), scaled), gelu.scale / _ROOT_HALF)


def _sigmoid_form(rw: Rewriter, gelu: _Gelu) -> Value:
    """1 + tanh(u) is 2 * sigmoid(2 * u)."""
    x = gelu.x
    linear, cubic = gelu.argument.coefficient("x"), gelu.argument.coefficient("x", "x", "x")
    slope = rw.op("AddV2", _times(rw, rw.op("Square", x), 2 * cubic), rw.const(2 * linear, x.dtype))
    gate = rw.op("Sigmoid", rw.op("Mul", slope, x))
    return _times(rw, rw.op("Mul", gate, x), 2 * gelu.scale)


@rule(Op(["Softmax", "LogSoftmax"], Op(ADDS, Any("x"), Any("shift")), name="softmax"))
def drop_softmax_shift(rw: Rewriter, softmax: Node, x: Value, shift: Value) -> Value | None:
    number = scalar(rw, shift)
    if number is None:
        return None
    rw.require(abs(number) <= 1, "so large a shift rounds the logits")
    return rw.like(softmax, [x]).output()


@register_pass("drop-gradients", use="inference")
def drop_gradients(context: PassContext) -> None:
    """Remove the wrappers that give swish and the like a custom gradient, and block fusion."""
    served = context.served_nodes
    wrappers = {
        node
        for graph in context.graphs
        for node in graph.find("IdentityN")
        if calls.has_custom_gradient(node) and (graph.is_function or node in served)
    }
    for node in sorted(wrappers, key=lambda node: (node.graph.name, node.name)):
        del node.attrs["_gradient_op_type"]
        context.applied(node, "drop custom gradient")

    @rule(Op("IdentityN", name="node"), checked=False)
    def drop_wrapper(rw: Rewriter, node: Node) -> list[Value] | None:
        ports = [port for port, _, _ in rw.graph.data_edges(node)]
        return node.inputs[: max(ports) + 1] if node in wrappers and ports else None

    apply_rules(context, [drop_wrapper])
