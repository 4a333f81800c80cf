"""A grouped convolution as one ordinary convolution for each group."""

from graphopt.analysis import op_kinds
from graphopt.analysis.facts import Facts
from graphopt.ir import Graph, Node, Value
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.place import Place
from graphopt.rewriting.specialising import specialise


@register_pass("split-groups", place=Place("port", after=["depthwise"]))
def split_groups(context: PassContext) -> None:
    """Run each grouped convolution as one convolution for each group, for runtimes and kernels
    that lack groups. Apply depthwise first, which suits groups of one channel better."""
    specialise(context, [g for g in context.graphs if g.is_function and _needs_caller(context, g)])
    apply_rules(context, [split_grouped_convolution])


@rule(Op(op_kinds.FULL_CONVOLUTIONS, Any("x"), Any("kernel"), name="conv"))
def split_grouped_convolution(rw: Rewriter, conv: Node, x: Value, kernel: Value) -> Value | None:
    groups = group_count(rw.context.facts, conv)
    if groups is None:
        rw.decline("the number of channels is not known")
    if groups == 1:
        return None
    axis = rw.const(channel_axis(conv))
    pieces = rw.node("Split", axis, x, num_split=groups).outputs
    kernels = rw.node("Split", rw.const(rw.rank(kernel) - 1), kernel, num_split=groups).outputs
    results = [rw.like(conv, pair).output() for pair in zip(pieces, kernels, strict=True)]
    return rw.op("ConcatV2", results, axis)


def channel_axis(conv: Node) -> int:
    return str(conv.attr("data_format")).index("C")


def group_count(facts: Facts, conv: Node) -> int | None:
    x, kernel = (facts.of(value).shape for value in conv.inputs)
    if not x or not kernel or len(x) != len(kernel) or len(x) < 4:
        return None
    channels, per_group = x[channel_axis(conv)], kernel[-2]
    return channels // per_group if channels and per_group and not channels % per_group else None


def _needs_caller(context: PassContext, function: Graph) -> bool:
    return any(
        group_count(context.facts, conv) is None
        for conv in function.find(*op_kinds.FULL_CONVOLUTIONS)
    )
