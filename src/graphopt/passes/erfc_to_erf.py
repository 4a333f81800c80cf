"""Erfc, which Keras' exact GELU uses and converters lack."""

from typing import Annotated

from graphopt.analysis.facts import Facts
from graphopt.analysis.tails import why_tail_matters
from graphopt.ir import Node, Value
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.place import Place
from graphopt.rewriting.recognisers.gelu import gelus_around


@register_pass("erfc-to-erf", place=Place("lower"))
def erfc_to_erf(
    context: PassContext,
    *,
    outputs: Annotated[bool, "also where the model returns the small values"] = True,
) -> None:
    """Write Erfc(x) as 1 - Erf(x), unless a later op magnifies the results below the rounding
    error of 1, which become 0."""

    @rule(Op("Erfc", Any("x"), name="erfc"))
    def complement_erf(rw: Rewriter, erfc: Node, x: Value) -> Value:
        if reason := why_erfc_stays(context.facts, erfc, outputs_matter=not outputs):
            rw.decline(reason)
        return rw.op("Sub", rw.const(1, x.dtype), rw.op("Erf", x))

    apply_rules(context, [complement_erf])


def why_erfc_stays(facts: Facts, erfc: Node, outputs_matter: bool = False) -> str | None:
    gelu = next(gelus_around(facts.scope(erfc.graph), erfc), None)
    if gelu is not None:
        return why_tail_matters(facts, gelu.nodes[0].output(), is_activation=True)
    return why_tail_matters(facts, erfc.output(), outputs_matter=outputs_matter)
