"""Folds batch norm and other per-channel constants into the neighbouring weights."""

from typing import Annotated

from graphopt.analysis import op_kinds
from graphopt.limits import MIB
from graphopt.passes.fold_affine import backwards, forwards, leftovers
from graphopt.rewriting import PassContext, Place, Try, apply_rules, register_pass
from graphopt.rewriting.specialising import specialise_reads

_LIGHT = op_kinds.ELEMENTWISE | op_kinds.REDUCTIONS | op_kinds.ops("BiasAdd Softmax Transpose")
_PLACE = Place(
    "fold",
    [Try(0.5, usual=True)],
    _LIGHT,
    serves="export",
    after=["merge-groups"],
    doubt=0.01,
    does="fold scales into weights",
)


@register_pass("fold-affine", use="inference", place=_PLACE)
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
