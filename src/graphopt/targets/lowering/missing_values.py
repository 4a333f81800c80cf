"""Ops that lose a NaN, corrected where an input's NaN can reach them without passing a product."""

from collections.abc import Sequence

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.missing_values import MissingValues
from graphopt.ir import Node, Value
from graphopt.rewriting import Any, Op, PassContext, Rewriter, rule
from graphopt.rewriting.patterns import Rule
from graphopt.targets.lowering.applying import lower


def keep_missing_values(context: PassContext, rules: Sequence[Rule]) -> None:
    """Anywhere else, these rules would slow down every attention and every pooling."""
    ops = {op for each in rules for op in each.pattern.ops}
    nodes = [node for graph in context.graphs for node in graph.find(*ops)]
    if not nodes:
        return
    missing = MissingValues(context.facts, [context.program.main])
    exposed = {node for node in nodes if any(map(missing.reaches, _compared(node)))}
    lower(context, rules, exposed.__contains__)


def _compared(node: Node) -> list[Value]:
    return node.inputs[0].node.inputs if node.op == "LogicalNot" else node.inputs


@rule(Op(["Max", "Min"], name="node"))
def reduce_to_nan(rw: Rewriter, node: Node) -> Value:
    x, axes = node.inputs
    has_nan = rw.op("Any", rw.op("IsNan", x), axes, **node.pick("keep_dims"))
    return rw.op("SelectV2", has_nan, np.nan, rw.like(node).output())


@rule(Op(["ArgMax", "ArgMin"], name="node"))
def pass_over_nan(rw: Rewriter, node: Node) -> Value:
    x, axis = node.inputs
    loser = -np.inf if node.op == "ArgMax" else np.inf
    return rw.like(node, [rw.op("SelectV2", rw.op("IsNan", x), loser, x), axis]).output()


@rule(Op(["Maximum", "Minimum"], name="node"))
def bound_to_nan(rw: Rewriter, node: Node) -> Value:
    result = rw.like(node).output()
    for x in node.inputs:
        if rw.constant(x) is None:
            result = rw.op("SelectV2", rw.op("IsNan", x), x, result)
    return result


@rule(Op(["Exp", "Expm1", "Log", "Log1p", "Selu"], Any("x"), name="node"))
def keep_nan_and_infinity(rw: Rewriter, node: Node, x: Value) -> Value | None:
    """On some CPUs XNNPACK gives them finite answers, such as 88.78 for the logarithm of NaN."""
    if x.dtype != "float32":
        return None
    is_ordinary = rw.op("LessEqual", x, float(np.finfo(np.float32).max))
    return rw.op("SelectV2", is_ordinary, rw.like(node).output(), x)


@rule(Op("LogicalNot", Op(op_kinds.INEQUALITIES, name="comparison", shared=True)))
def negate_apart(rw: Rewriter, comparison: Node) -> Value:
    """The converter would turn the comparison round, and both ways are false for a NaN."""
    return rw.op("Less", rw.cast(comparison.output(), "float32"), 0.5)
