"""Turns the variables of a serving graph into constants, whatever their size."""

from functools import cache

from graphopt.ir import Node, Value, attrs, types
from graphopt.rewriting import PassContext
from graphopt.rewriting.building import Builder
from graphopt.tfapi.lazy import Proto

_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")


def freeze_variables(context: PassContext, written: set[str] | None) -> None:
    """The variables in `written` stay, and all of them if it is None."""
    program, facts = context.program, context.facts

    @cache
    def stored(key: str) -> Proto:
        # Every read shares one message, as copies of a model do.
        return attrs.encode(program.weights[key], "tensor")

    keys: dict[Node, str | None] = {}
    for graph in program.graphs:
        for node in graph.find(*_READS):
            handle = facts.of(node.inputs[0]).handle
            keys[node] = handle.variable if handle else None
    for node in program.main.find("VariableV2", "Variable"):
        keys[node] = facts.variables.keys.get(node)
    for node, key in keys.items():
        if key is None or written is None or key in written:
            continue
        dtype = types.dtype_name(stored(key).tensor.dtype)
        value = node.graph.add(
            "Const", f"{node.name}/value", attrs={"value": stored(key), "dtype": dtype}
        ).output()
        if node.op in _READS:
            _gate_like(value.node, node)
        for reader in node.output().readers:
            if reader.op in ("RefSwitch", "RefEnter", "RefIdentity"):
                node.graph.change_op(reader, reader.op.removeprefix("Ref"))
                reader.set_attr("T", dtype)
        node.graph.redirect(node.output(), _read(node, value))
        for after in node.graph.control_outputs(node):
            node.graph.remove_control(node, after)


def _gate_like(constant: Node, read: Node) -> None:
    """Inside a v1 loop or branch, the constant has to lie in the same one."""
    for before in read.control_inputs:
        read.graph.add_control(before, constant)


def _read(node: Node, value: Value) -> Value:
    build = Builder(node)
    if node.op == "ResourceGather":
        axis = node.attr("batch_dims")
        return build.op("GatherV2", value, node.inputs[1], build.const(axis), batch_dims=axis)
    if node.op == "ResourceGatherNd":
        return build.op("GatherNd", value, node.inputs[1])
    if node.op == "VariableShape":
        return build.op("Shape", value, out_type=node.attr("out_type"))
    return value
