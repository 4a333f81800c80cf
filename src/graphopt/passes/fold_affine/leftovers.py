"""The affine steps that no product takes."""

from graphopt.analysis.op_kinds import BATCH_NORMS
from graphopt.ir import Node, Value
from graphopt.passes.fold_affine import steps
from graphopt.passes.fold_affine.products import add_bias
from graphopt.passes.fold_affine.steps import step_of
from graphopt.rewriting import Op, PassContext, Rewriter, rule


@rule(Op(steps.OPS - BATCH_NORMS, name="node"))
def precompute_operand(rw: Rewriter, node: Node) -> Value | None:
    """Keras 3 derives a batch norm's scale and shift from four variables in every call."""
    step = step_of(rw, node)
    if step is None:
        return None
    inputs = node.inputs
    operand = inputs[1 - step.slot]
    if operand.node.op not in steps.OPS or rw.constant(operand) is not None:
        return None
    array = rw.fixed_weight(operand)
    if not step.scales and node.op != "Sub" and step.axis == -1 and rw.rank(step.source) > 1:
        return add_bias(rw, step.source, rw.const(array.ravel()))
    inputs[1 - step.slot] = rw.const(array)
    return rw.like(node, inputs).output()


def explain_batch_norms(context: PassContext) -> None:
    """Give a reason for each fused batch norm that stays, unless a rule has given one."""
    explained = {(site.function, site.node) for site in context.standing_declines()}
    for graph in context.graphs:
        for node in graph.find(*BATCH_NORMS):
            if (graph.name, node.name) not in explained:
                context.declined(node, _why_it_stays(context, node))


def _why_it_stays(context: PassContext, node: Node) -> str:
    if node.attr("is_training"):
        return "it normalises with the statistics of each batch"
    if not all(map(context.weights.is_weight, node.inputs[1:])):
        return "its scale, offset and statistics are not all fixed weights"
    return "no neighbouring product with a fixed kernel has it to itself"
