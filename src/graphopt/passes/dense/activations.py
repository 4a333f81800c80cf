"""Cheaper spellings of GELU and softmax."""

import math
from typing import Annotated, Literal

from graphopt.analysis import op_kinds
from graphopt.analysis.tails import why_tail_matters
from graphopt.ir import Node, Value
from graphopt.ir.traversal import sole_reader
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.place import Place, Try
from graphopt.rewriting.recognisers.gelu import ROOT_HALF, Gelu, gelu_at
from graphopt.rewriting.recognisers.polynomials import scalar

_OPS_IN_ERF_FORM = 5
_PLACE = Place(
    "spell",
    [Try(0.1, "gelu=foldable", usual=True), Try(0.05, usual=True, onednn_gain=1.5)],
    op_kinds.UNARY,
    does="respell activations",
)


@register_pass("activations", place=_PLACE)
def activations(
    context: PassContext,
    *,
    gelu: Annotated[
        Literal["erf", "foldable"],
        "erf is what oneDNN fuses; foldable leaves two factors for fold-affine to absorb",
    ] = "erf",
) -> None:
    """Compute GELU with fewer and cheaper ops, and drop a constant added before a softmax."""

    @rule(Op({"Mul"} | op_kinds.DIVISIONS))
    def cheaper_gelu(rw: Rewriter) -> Value | None:
        found = gelu_at(rw.scope, rw.root)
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


def _is_scaled_further(rw: Rewriter) -> bool:
    """A last factor belongs to the formula too, which then matches at that node."""
    reader = sole_reader(rw.root)
    return bool(reader and reader.op == "Mul" and any(scalar(rw.scope, v) for v in reader.inputs))


def _times(rw: Rewriter, value: Value, factor: float) -> Value:
    if math.isclose(factor, 1, rel_tol=1e-7):
        return value
    return rw.op("Mul", value, rw.const(factor, value.dtype))


def _one_plus_erf(rw: Rewriter, value: Value) -> Value:
    return rw.op("AddV2", rw.op("Erf", value), rw.const(1, value.dtype))


def _erf_form(rw: Rewriter, gelu: Gelu) -> Value:
    gate = _one_plus_erf(rw, _times(rw, gelu.x, ROOT_HALF))
    return rw.op("Mul", _times(rw, gate, gelu.scale), gelu.x)


def _foldable_form(rw: Rewriter, gelu: Gelu) -> Value:
    scaled = _times(rw, gelu.x, ROOT_HALF)
    return _times(rw, rw.op("Mul", _one_plus_erf(rw, scaled), scaled), gelu.scale / ROOT_HALF)


def _sigmoid_form(rw: Rewriter, gelu: Gelu) -> Value:
    """1 + tanh(u) is 2 * sigmoid(2 * u)."""
    x = gelu.x
    linear, cubic = gelu.argument.coefficient("x"), gelu.argument.coefficient("x", "x", "x")
    slope = rw.op("AddV2", _times(rw, rw.op("Square", x), 2 * cubic), rw.const(2 * linear, x.dtype))
    gate = rw.op("Sigmoid", rw.op("Mul", slope, x))
    return _times(rw, rw.op("Mul", gate, x), 2 * gelu.scale)


@rule(Op(["Softmax", "LogSoftmax"], Op(op_kinds.ADDS, Any("x"), Any("shift")), name="softmax"))
def drop_softmax_shift(rw: Rewriter, softmax: Node, x: Value, shift: Value) -> Value | None:
    number = scalar(rw.scope, shift)
    if number is None:
        return None
    rw.require(abs(number) <= 1, "so large a shift rounds the logits")
    return rw.like(softmax, [x]).output()
