"""Makes `tf.custom_gradient` survive a rewrite.

Its Python function closes over tensors of the original graph, which the rewritten one does not
have. So it is traced once, and those tensors become inputs of its node, where passes keep them.
"""

from collections.abc import Callable, Mapping
from typing import Any

from graphopt.ir import Graph, Program, Value
from graphopt.tfapi import concrete
from graphopt.tfapi.lazy import tf


def detach_custom_gradients(program: Program, func_graphs: Mapping[str, Any]) -> None:
    for name, func_graph in func_graphs.items():
        function = program.functions.get(name)
        for op, gradient in concrete.custom_gradients(func_graph):
            # Differentiating a graph adds ops to it that its FunctionDef does not have.
            if function is not None and op.name in function:
                _detach(function, op, gradient)


def _detach(function: Graph, op: Any, gradient: Callable[..., Any]) -> None:
    node = function[op.name]
    try:
        traced = tf.function(lambda *upstream: gradient(op, *upstream), autograph=False)
        backward = traced.get_concrete_function(*map(tf.TensorSpec.from_tensor, op.outputs))
        needed = [t for t in backward.captured_inputs if tf.is_symbolic_tensor(t)]
        values = [_value_of(function, op.graph, tensor) for tensor in needed]
    except Exception as error:  # It only matters to somebody who asks for this gradient.
        replacement = _failing(error)
    else:
        replacement = _replaying(backward, len(op.inputs))
        for slot, value in enumerate(values, len(op.inputs)):
            function.connect(value, node, slot)
        node.set_attr("T", [value.dtype for value in node.inputs])
        node.drop_attrs("_output_shapes")
    node.set_attr("_gradient_op_type", concrete.register_gradient(replacement), "string")


def _value_of(function: Graph, func_graph: Any, tensor: Any) -> Value:
    if tensor.graph is not func_graph:
        passed = [inner for outer, inner in func_graph.captures if outer is tensor]
        if not passed:
            raise LookupError(f"A custom gradient reads {tensor.name} of another function.")
        tensor = passed[0]
    for argument, placeholder in zip(function.arguments, func_graph.inputs, strict=False):
        if placeholder is tensor:
            return argument.output()
    return function.value(tensor.name)


def _replaying(backward: Any, count: int) -> Callable[..., Any]:
    def gradient(op: Any, *upstream: Any) -> list[Any]:
        dense = [
            tf.zeros_like(output) if given is None else tf.convert_to_tensor(given)
            for given, output in zip(upstream[:count], op.outputs, strict=False)
        ]
        added = iter(op.inputs[count:])
        captures = [
            next(added) if tf.is_symbolic_tensor(t) else t for t in backward.captured_inputs
        ]
        found = concrete.call_flat(backward, dense, captures)
        return [*found, *[None] * (len(op.inputs) - count)]

    return gradient


def _failing(error: Exception) -> Callable[..., Any]:
    def gradient(*_: Any) -> None:
        raise error

    return gradient
