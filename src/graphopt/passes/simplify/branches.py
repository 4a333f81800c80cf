"""Replaces a conditional whose outcome is known with the branch that it takes."""

from graphopt.analysis import calls, op_kinds
from graphopt.ir import Graph, Node
from graphopt.rewriting import PassContext
from graphopt.rewriting.inlining import inline_call, why_cannot_inline, why_keep_call


def inline_taken(context: PassContext, graph: Graph) -> int:
    taken = {node: _taken(context, node) for node in graph.find(*op_kinds.BRANCHES)}
    count = 0
    for node, branch in taken.items():
        if branch is None:
            continue
        reason = why_keep_call(context, node, branch) or why_cannot_inline(context, node, branch)
        if reason is None:
            context.applied(node, "take known branch")
            inline_call(context, node, branch)
            count += 1
        else:
            context.declined(node, reason)
    return count


def _taken(context: PassContext, node: Node) -> Graph | None:
    selector = context.facts.of(node.inputs[0]).small
    options = calls.bodies(context.program, node)
    if selector is None or selector.ndim or not options:
        return None
    if node.op.endswith("If"):
        return options[0 if selector.item() else 1]
    index = int(selector.item())
    return options[index if 0 <= index < len(options) else -1]
