"""Makes a model run on a device that has no XLA compiler."""

from typing import Annotated

from graphopt.analysis.platforms import CALL_MODULE
from graphopt.passes.channels_last import channels_last
from graphopt.passes.depthwise import depthwise
from graphopt.passes.no_xla import indexing, products, tags, variadic, windows
from graphopt.passes.no_xla.stablehlo import lower_stablehlo
from graphopt.passes.split_groups import split_groups
from graphopt.rewriting import PassContext, Place, apply_rules, register_pass

RULES = [*indexing.RULES, *products.RULES, *windows.RULES, *variadic.RULES]
LOWERED_OPS = frozenset(op for rule in RULES for op in rule.pattern.ops) | {CALL_MODULE}


@register_pass("no-xla", place=Place("port", does="take XLA out"))
def no_xla(
    context: PassContext,
    *,
    keep_groups: Annotated[
        bool, "leave grouped convolutions whole, for a runtime that has them"
    ] = False,
) -> None:
    """Remove XLA's tags, turn XLA-only ops into ordinary ones, and rewrite the grouped and NCHW
    ops that ran only because XLA compiled them."""
    lower_stablehlo(context)
    apply_rules(context, RULES)
    channels_last(context)
    depthwise(context)
    if not keep_groups:
        split_groups(context)
    graphs = context.program.graphs
    left = [node for graph in graphs for node in graph if tags.is_xla_op(node.op)]
    for node in left:
        if node.op not in LOWERED_OPS:
            context.declined(node, f"{node.op} is not lowered")
    if left:
        ops = ", ".join(sorted({node.op for node in left}))
        context.note(f"The model still needs an XLA compiler for: {ops}.")
    tags.remove_tags(context, still_compiled={node.graph for node in left})
