"""Moves large constants into a SavedModel's checkpoint."""

import hashlib
import itertools
from collections.abc import Iterable
from typing import Annotated

from graphopt.analysis import op_kinds
from graphopt.ir import Graph, Node, attrs, types
from graphopt.limits import MIB
from graphopt.passes.weights.checkpoint import Checkpoint
from graphopt.passes.weights.drop_unread_weights import drop_unread_weights
from graphopt.passes.weights.handles import NewVariable, why_unreachable
from graphopt.rewriting import PassContext, Place, Stake, Try, register_pass
from graphopt.rewriting.building import Builder
from graphopt.rewriting.replacing import replace_node

STORED_BYTES = MIB // 4
_TRIES = [
    Try(0.01, "drop_unread=false", usual=True),
    # oneDNN packs a constant only once, but each megabyte of them delays the first call.
    Try(
        0.015,
        "drop_unread=false",
        needs=["freeze"],
        room="keep_bytes",
        how="but for the smallest",
        onednn_gain=0.05,
        also=Stake(0.0, op_kinds.CONVOLUTIONS, onednn_gain=0.22),
    ),
]
_PLACE = Place("store", _TRIES, foreseen=False, does="move weights to the checkpoint")


@register_pass("store-weights", use="inference", place=_PLACE)
def store_weights(
    context: PassContext,
    *,
    min_bytes: Annotated[int, "a smaller constant stays in the graph"] = STORED_BYTES,
    keep_bytes: Annotated[int, "the smallest of the others stay too, up to this total"] = 0,
    drop_unread: Annotated[bool, "also do what drop-unread-weights does"] = True,
) -> None:
    """Turn large constants into checkpoint variables, which load faster and do not count
    towards the graph's limit of 2 GiB."""
    checkpoint = Checkpoint.of(context)
    large = sorted(large_constants(context.graphs, min_bytes), key=_size)
    totals = itertools.accumulate(map(_size, large))
    large = [node for node, total in zip(large, totals, strict=True) if total > keep_bytes]
    if isinstance(checkpoint, str):
        for node in large:
            context.declined(node, checkpoint)
        return
    variables: dict[bytes, NewVariable] = {}
    with context.editing():
        for node in large:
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


def large_constants(graphs: Iterable[Graph], min_bytes: int) -> list[Node]:
    """Integers stay, since shapes and XLA may need them as constants."""
    return [
        node
        for graph in graphs
        for node in graph.find("Const")
        if node.output().dtype in types.FLOATS and node.name not in graph.pinned
        if _size(node) >= min_bytes
    ]


def _size(constant: Node) -> int:
    return attrs.tensor_bytes(constant.attrs["value"].tensor)
