"""Replaces a conditional whose outcome is known with the branch that it takes."""

from graphopt.analysis import calls, op_kinds
from graphopt.ir import Graph, Node
from graphopt.rewriting import PassContext
from graphopt.rewriting.inlining import inline_reported


def inline_taken(context: PassContext, graph: Graph) -> int:
    taken = {node: _taken(context, node) for node in graph.find(*op_kinds.BRANCHES)}
    with context.editing():
        return sum(
            inline_reported(context, node, branch, "take known branch")
            for node, branch in taken.items()
            if branch is not None
        )


def _taken(context: PassContext, node: Node) -> Graph | None:
    selector = context.facts.of(node.inputs[0]).small
    options = calls.bodies(context.program, node)
    if selector is None or selector.ndim or not options:
        return None
    if node.op.endswith("If"):
        return options[0 if selector.item() else 1]
    index = int(selector.item())
    return options[index if 0 <= index < len(options) else -1]
