"""A grouped convolution as one ordinary convolution for each group."""

from graphopt.analysis import op_kinds
from graphopt.analysis.convolution import channel_axis, group_count
from graphopt.ir import Node, Value
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.place import Place
from graphopt.rewriting.specialising import specialise_where


@register_pass("split-groups", place=Place("port", after=["depthwise"]))
def split_groups(context: PassContext) -> None:
    """Run each grouped convolution as one convolution for each group, for runtimes and kernels
    that lack groups. Apply depthwise first, which suits groups of one channel better."""

    def is_unclear(conv: Node) -> bool:
        return group_count(conv, *(context.facts.of(v).shape for v in conv.inputs)) is None

    specialise_where(context, op_kinds.FULL_CONVOLUTIONS, is_unclear)
    apply_rules(context, [split_grouped_convolution])


@rule(Op(op_kinds.FULL_CONVOLUTIONS, Any("x"), Any("kernel"), name="conv"))
def split_grouped_convolution(rw: Rewriter, conv: Node, x: Value, kernel: Value) -> Value | None:
    groups = group_count(conv, rw.shape(x), rw.shape(kernel))
    groups = rw.known(groups, "the number of channels is not known")
    if groups == 1:
        return None
    axis = rw.const(channel_axis(conv) % rw.rank(x))
    pieces = rw.node("Split", axis, x, num_split=groups).outputs
    kernels = rw.node("Split", rw.const(rw.rank(kernel) - 1), kernel, num_split=groups).outputs
    results = [rw.like(conv, pair).output() for pair in zip(pieces, kernels, strict=True)]
    return rw.op("ConcatV2", results, axis)
