"""XLA's own ops as ordinary ones, for a runtime that updates a slice in place."""

from graphopt.passes.no_xla import RULES
from graphopt.passes.no_xla.indexing import lower_dynamic_update
from graphopt.passes.no_xla.stablehlo import lower_stablehlo
from graphopt.rewriting import PassContext, Place, apply_rules, register_pass


@register_pass("lower-xla", place=Place("port"))
def lower_xla(context: PassContext) -> None:
    """Turn XLA-only ops into ordinary ones, all but XlaDynamicUpdateSlice. Tags stay."""
    lower_stablehlo(context)
    apply_rules(context, [rule for rule in RULES if rule is not lower_dynamic_update])
