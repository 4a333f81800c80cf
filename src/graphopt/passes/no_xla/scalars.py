"""The functions of scalars that XLA's sort, reduce and scatter take, applied to whole tensors."""

from collections.abc import Sequence

from graphopt.analysis import calls, op_kinds
from graphopt.ir import Graph, Value
from graphopt.ir.traversal import post_order
from graphopt.rewriting import Rewriter

# On scalars, each gives its first operand.
_COPIES = op_kinds.COPIES | op_kinds.ops("BroadcastTo EnsureShape PreventGradient Reshape")
_ELEMENTWISE = op_kinds.ELEMENTWISE | op_kinds.ops("Const Select Bitcast")


def function_named(rw: Rewriter, name: str) -> Graph:
    return rw.known(rw.context.program.functions.get(name), f"the function {name} cannot be read")


def applied(rw: Rewriter, function: Graph, operands: Sequence[Value]) -> list[Value]:
    """The function's results for each element of the operands, which broadcast."""
    twins = {a.output(): value for a, value in zip(function.arguments, operands, strict=True)}
    results = [result.inputs[0] for result in function.results]
    for node in post_order(
        [value.node for value in results],
        lambda node: (value.node for value in node.inputs[: 1 if node.op in _COPIES else None]),
        set(function.arguments),
    ):
        if node.op in _COPIES:
            outputs = [twins[node.inputs[0]]]
        elif (inner := calls.callee(rw.context.program, node)) is not None:
            outputs = applied(rw, inner, [twins[value] for value in node.inputs])
        else:
            rw.require(node.op in _ELEMENTWISE, f"its function holds a {node.op}")
            inputs = [twins[value] for value in node.inputs]
            new = rw.node("SelectV2", *inputs) if node.op == "Select" else rw.like(node, inputs)
            outputs = new.outputs
        twins.update(zip(node.outputs, outputs, strict=True))
    return [twins[value] for value in results]


def plain_op(function: Graph) -> tuple[str, list[int]]:
    """The op of its one result and the positions of its operands, if all are arguments."""

    def source(value: Value) -> Value:
        while value.node.op in _COPIES:
            value = value.node.inputs[0]
        return value

    node = source(function.results[0].inputs[0]).node
    if node in function.arguments:
        return "Identity", [function.arguments.index(node)]
    operands = [source(value).node for value in node.inputs]
    if len(function.results) > 1 or not set(operands) <= set(function.arguments):
        return "", []
    return "AddV2" if node.op == "Add" else node.op, list(map(function.arguments.index, operands))
