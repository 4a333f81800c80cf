"""Erfc, which Keras' exact GELU uses and ONNX lacks."""

from graphopt.ir import Value
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule


@register_pass("erfc-to-erf")
def erfc_to_erf(context: PassContext) -> None:
    """Write Erfc(x) as 1 - Erf(x). Results below the rounding error of 1 become 0."""
    apply_rules(context, [complement_erf])


@rule(Op("Erfc", Any("x")))
def complement_erf(rw: Rewriter, x: Value) -> Value:
    return rw.op("Sub", rw.const(1, x.dtype), rw.op("Erf", x))
