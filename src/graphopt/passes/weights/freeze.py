"""Turns reads of small variables into constants."""

from collections.abc import Callable
from typing import Annotated

from graphopt.analysis import op_kinds
from graphopt.ir import Node, Value, attrs
from graphopt.limits import MIB
from graphopt.passes.dense.layer_norm import keep_epsilon_from_fusion
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.building import Builder
from graphopt.rewriting.place import Place, Try
from graphopt.rewriting.specialising import specialise_reads
from graphopt.tfapi.lazy import Proto

READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")
# Half of what a protobuf can hold, which leaves room for the graph and for later passes.
_MAX_TOTAL_BYTES = 1024 * MIB
_PLACE = Place(
    "store", [Try(0.01, "max_bytes=65536")], foreseen=False, does="make small weights constants"
)


@register_pass("freeze", use="inference", place=_PLACE)
def freeze(
    context: PassContext,
    *,
    max_bytes: Annotated[int, "a larger weight stays a variable, which loads faster"] = 4 * MIB,
) -> None:
    """Replace each read of a variable that the model never writes with its value."""
    room = _MAX_TOTAL_BYTES

    def admit(rw: Rewriter, key: str) -> None:
        nonlocal room
        size = context.program.weights.stored_bytes(key)
        rw.require(size <= max_bytes, "the variable is larger than max_bytes")
        rw.require(size <= room, "the graph has no room for more constants")
        room -= size * context.weights.is_fixed(key)

    freeze_reads(context, admit)


def freeze_reads(context: PassContext, admit: Callable[[Rewriter, str], None]) -> None:
    """`admit` may decline the variable with that checkpoint key."""
    specialise_reads(context)
    served, stored = context.served_nodes, dict[str, Proto]()

    @rule(Op([*READS, "Identity"], Any("source"), name="read"), checked=False, stateful=True)
    def freeze_variable(rw: Rewriter, read: Node, source: Value) -> Value | None:
        if read.op == "Identity" and source.node.op not in op_kinds.VARIABLES - {"VarHandleOp"}:
            return None
        if not rw.graph.is_function and read not in served:
            return None
        key = context.weights.key(read.output()) or rw.fact(source).variable
        key = rw.known(key, "no single checkpoint entry holds the variable")
        admit(rw, key)
        if key not in stored:  # Every read shares one message, as copies of a model do.
            stored[key] = attrs.encode(rw.variable(key), "tensor")
        rw.bakes_variables = True
        value = rw.op("Const", value=stored[key], dtype=context.program.weights.dtype(key))
        return read_of(rw, read, value)

    if apply_rules(context, [freeze_variable]):
        with_norms = [graph for graph in context.graphs if graph.find("SquaredDifference")]
        apply_rules(context, [keep_epsilon_from_fusion], with_norms)


def read_of(build: Builder, read: Node, value: Value) -> Value:
    """What one of the READS gives for a variable of that value."""
    if read.op == "ResourceGather":
        axis = read.attr("batch_dims")
        return build.op("GatherV2", value, read.inputs[1], build.const(axis), batch_dims=axis)
    if read.op == "ResourceGatherNd":
        return build.op("GatherNd", value, read.inputs[1])
    is_shape = read.op == "VariableShape"
    return build.op("Shape", value, **read.pick("out_type")) if is_shape else value
