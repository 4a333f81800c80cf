"""TF1's loops, branches and TensorArrays as the ops that have replaced them."""

from graphopt.analysis import op_kinds
from graphopt.analysis.frames import frames_in, v1_nesting
from graphopt.ir import Graph, Node
from graphopt.ir.traversal import BACK_EDGE_OPS
from graphopt.passes.raise_flow.arrays import arrays_to_lists
from graphopt.passes.raise_flow.constructs import (
    UNUSUAL_LOOP,
    NotRaisedError,
    raise_branch,
    raise_loop,
)
from graphopt.rewriting import PassContext, Place, register_pass

RAISE_FLOW = "raise-flow"


@register_pass(RAISE_FLOW, use="inference", place=Place("open", after=["drop-training"]))
def raise_flow(context: PassContext) -> None:
    """Turn TF1's Switch and Merge into While and If, and its TensorArrays into TensorLists."""
    with context.editing():
        for graph in context.graphs:
            if not (pinned := _pinned_inside(graph)):
                arrays_to_lists(context, graph)
                _raise_all(context, graph)
            else:
                context.declined(pinned[0], "a tensor inside a loop or a branch is fetched by name")


def _pinned_inside(graph: Graph) -> list[Node]:
    nesting = v1_nesting(graph) if graph.find(*op_kinds.V1_CONTROL_FLOW) else {}
    return [node for node, path in nesting.items() if path and node.name in graph.pinned]


def _raise_all(context: PassContext, graph: Graph) -> None:
    """The deepest first, since those hold no others."""
    while graph.find(*op_kinds.MERGES):
        nesting = v1_nesting(graph)
        frames = {frame.condition: frame for frame in frames_in(graph)}
        merges = [
            merge
            for merge in graph.find(*sorted(op_kinds.MERGES))
            if not any(value.node.op in BACK_EDGE_OPS for value in merge.inputs)
        ]
        deepest = max([*merges, *frames], key=lambda node: len(nesting[node]), default=None)
        if deepest is None:
            context.declined(graph.find(*sorted(op_kinds.MERGES))[0], UNUSUAL_LOOP)
            return
        try:
            if deepest in frames:
                raise_loop(context, frames[deepest])
            else:
                raise_branch(context, deepest, merges, nesting)
        except NotRaisedError as reason:
            context.declined(deepest, str(reason))
            return
        context.applied(deepest, "raise loop" if deepest in frames else "raise branch")
