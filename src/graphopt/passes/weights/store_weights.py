"""Moves large constants into a SavedModel's checkpoint."""

import hashlib
from typing import Annotated

from graphopt.ir import Node, attrs, types
from graphopt.limits import MIB
from graphopt.passes.weights.checkpoint import Checkpoint
from graphopt.passes.weights.drop_unread_weights import drop_unread_weights
from graphopt.passes.weights.handles import NewVariable, why_unreachable
from graphopt.rewriting import PassContext, Place, Try, register_pass
from graphopt.rewriting.building import Builder
from graphopt.rewriting.replacing import replace_node


@register_pass(
    "store-weights",
    use="inference",
    place=Place("store", [Try(0.012)], foreseen=False, does="move weights to the checkpoint"),
)
def store_weights(
    context: PassContext,
    *,
    min_bytes: Annotated[int, "a smaller constant stays in the graph"] = MIB // 4,
    drop_unread: Annotated[bool, "also do what drop-unread-weights does"] = True,
) -> None:
    """Turn large constants into checkpoint variables, which load faster and do not count
    towards the graph's limit of 2 GiB."""
    checkpoint = Checkpoint.of(context)
    if isinstance(checkpoint, str):
        for node in _large_constants(context, min_bytes):
            context.declined(node, checkpoint)
        return
    variables: dict[bytes, NewVariable] = {}
    with context.editing():
        for node in _large_constants(context, min_bytes):
            if reason := why_unreachable(context, node.graph):
                context.declined(node, reason)
                continue
            digest = hashlib.sha256(node.attrs["value"].SerializeToString()).digest()
            if digest not in variables:
                variables[digest] = checkpoint.add(node.attr("value"))
            context.applied(node, "store constant as variable")
            replace_node(node, [variables[digest].read(Builder(node))])
        checkpoint.commit()
    if drop_unread:
        drop_unread_weights(context)


def _large_constants(context: PassContext, min_bytes: int) -> list[Node]:
    """Integers stay, since shapes and XLA may need them as constants."""
    return [
        node
        for graph in context.graphs
        for node in graph.find("Const")
        if node.output().dtype in types.FLOATS and node.name not in graph.pinned
        if attrs.tensor_bytes(node.attrs["value"].tensor) >= min_bytes
    ]
