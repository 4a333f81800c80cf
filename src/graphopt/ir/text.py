"""A graph as text, one node a line, for tests and for reading."""

from typing import Any

import numpy as np

from graphopt.ir import attrs, types
from graphopt.ir.graph import Graph
from graphopt.ir.node import ARGUMENT, CONTROL_RESULT, INTERFACE_OPS, Node, Value
from graphopt.ir.traversal import topological_order

_SHOWN_ELEMENTS = 8


def to_text(graph: Graph) -> str:
    """`name = Op(inputs, ^controls) {attributes}`, without type attributes and defaults."""
    lines = [node_text(node) for node in topological_order(graph) if node.op not in INTERFACE_OPS]
    if not graph.is_function:
        return "\n".join(lines)
    arguments = ", ".join(f"{node.name}: {node.attr('T')}" for node in graph.find(ARGUMENT))
    returned = [_value_text(node.inputs[0]) for node in graph.results]
    returned += [f"^{n.name}" for end in graph.find(CONTROL_RESULT) for n in end.control_inputs]
    lines.append(f"return {', '.join(returned)}")
    return "\n  ".join([f"def {graph.name}({arguments}):", *lines])


def node_text(node: Node) -> str:
    if node.op == "Const":
        operands = [_tensor_text(node.attrs["value"].tensor)]
    else:
        operands = [_value_text(value) for value in node.inputs]
    operands += [f"^{before.name}" for before in node.control_inputs]
    shown = ", ".join(_attr_text(node, key) for key in sorted(node.attrs) if _tells(node, key))
    return f"{node.name} = {node.op}({', '.join(operands)})" + (f" {{{shown}}}" if shown else "")


def _attr_text(node: Node, key: str) -> str:
    return f"{key}={node.attr(key)}".encode("ascii", "backslashreplace").decode()


def _value_text(value: Value) -> str:
    return value.name.removesuffix(":0")


def _tensor_text(tensor: Any) -> str:
    shape = types.shape_from_proto(tensor.tensor_shape)
    if (types.element_count(shape) or 0) <= _SHOWN_ELEMENTS:
        return str(np.asarray(attrs.decode_tensor(tensor)).tolist())
    return types.dtype_name(tensor.dtype) + types.format_shape(shape)


def _tells(node: Node, key: str) -> bool:
    """Whether an attribute says something that the operands do not."""
    if node.op == "Const" or key.startswith(("_", "config_proto")):
        return key.startswith("_Xla")
    op_def = node.op_def
    if op_def is None:
        return True
    implied = {n for a in op_def.input_arg for n in (a.type_attr, a.type_list_attr, a.number_attr)}
    is_default = any(a.name == key and a.default_value == node.attrs[key] for a in op_def.attr)
    return key not in implied and not is_default
