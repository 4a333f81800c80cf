"""Turns reads of small variables into constants."""

import math
from typing import Annotated

from graphopt.analysis import op_kinds
from graphopt.ir import Node, Value, types
from graphopt.limits import MIB
from graphopt.passes.dense.layer_norm import keep_epsilon_from_fusion
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.specialising import specialise_reads

_READS = ("ReadVariableOp", "ResourceGather")
# Half of what a protobuf can hold, which leaves room for the graph and for later passes.
_MAX_TOTAL_BYTES = 1024 * MIB


@register_pass("freeze", use="inference")
def freeze(
    context: PassContext,
    *,
    max_bytes: Annotated[int, "a larger weight stays a variable, which loads faster"] = 4 * MIB,
) -> None:
    """Replace each read of a variable that the model never writes with its value."""
    specialise_reads(context)
    served = context.served_nodes
    room = _MAX_TOTAL_BYTES

    @rule(Op([*_READS, "Identity"], Any("source"), name="read"), checked=False, stateful=True)
    def freeze_variable(rw: Rewriter, read: Node, source: Value) -> Value | None:
        nonlocal room
        if read.op == "Identity" and source.node.op not in op_kinds.VARIABLES - {"VarHandleOp"}:
            return None
        if not rw.graph.is_function and read not in served:
            return None
        key = _key(context, read)
        if key is None:
            rw.decline("no single checkpoint entry holds the variable")
        item_bytes = types.item_bytes(read.output().dtype or "invalid")
        size = math.prod(context.program.weights.shape(key)) * item_bytes
        rw.require(size <= max_bytes, "the variable is larger than max_bytes")
        rw.require(size <= room, "the graph has no room for more constants")
        value = rw.const(rw.variable(key))
        room -= size
        if read.op != "ResourceGather":
            return value
        axis = read.attr("batch_dims")
        return rw.op("GatherV2", value, read.inputs[1], rw.const(axis), batch_dims=axis)

    if apply_rules(context, [freeze_variable]):
        context.refresh()
        with_norms = [graph for graph in context.graphs if graph.find("SquaredDifference")]
        apply_rules(context, [keep_epsilon_from_fusion], with_norms)


def _key(context: PassContext, read: Node) -> str | None:
    if read.op == "Identity":
        return context.weights.key(read.output())
    handle = context.facts.of(read.inputs[0]).handle
    return handle.variable if handle else None
