"""Folds batch norm and other per-channel constants into the neighbouring weights."""

from typing import Annotated

from graphopt.limits import MIB
from graphopt.passes.fold_affine import backwards, forwards, leftovers
from graphopt.rewriting import PassContext, apply_rules, register_pass
from graphopt.rewriting.specialising import specialise_reads


@register_pass("fold-affine", use="inference")
def fold_affine(
    context: PassContext,
    *,
    into_next: Annotated[bool, "also fold into the products that follow"] = True,
    max_bytes: Annotated[int, "a larger kernel is left as it is"] = 32 * MIB,
) -> None:
    """Fold batch norm, layer scale, input rescaling and other per-channel constants into the
    neighbouring convolution or matrix product, leaving product, BiasAdd and activation."""
    specialise_reads(context)
    into_previous = [backwards.rule_for(max_bytes)]
    apply_rules(context, into_previous)
    while into_next and apply_rules(context, [forwards.rule_for(max_bytes)]):
        apply_rules(context, into_previous)
    apply_rules(context, [leftovers.precompute_operand])
    leftovers.explain_batch_norms(context)
