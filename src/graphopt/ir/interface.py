"""Changes to a function's arguments and results. The caller updates the calls to match."""

from graphopt.ir import attrs, types
from graphopt.ir.graph import Graph
from graphopt.ir.node import ARGUMENT, RESULT, Node, Value
from graphopt.ir.types import Shape
from graphopt.tfapi.lazy import Proto, function_pb2


def empty_function(function: Graph) -> Graph:
    """Turn a new Graph into a function without arguments or results."""
    function.header = function_pb2.FunctionDef()
    function.header.signature.name = function.name
    return function


def add_argument(function: Graph, name: str, dtype: str, shape: Shape = None) -> Node:
    """Append an argument."""
    header = _header(function)
    taken = {arg.name for arg in (*header.signature.input_arg, *header.signature.output_arg)}
    name = _argument_name(name)
    while name in taken or name in function:
        name += "_0"
    argument = function.add(ARGUMENT, name)
    argument.set_attr("T", dtype, "type")
    header.signature.input_arg.add(name=name, type=types.dtype_enum(dtype))
    function.arguments.append(argument)
    if "_input_shapes" in header.attr:
        header.attr["_input_shapes"].list.shape.append(types.shape_to_proto(shape))
    declare_argument_shape(function, len(function.arguments) - 1, shape)
    return argument


def add_result(function: Graph, name: str, value: Value) -> Node:
    """Append a result."""
    signature = _header(function).signature
    taken = {arg.name for arg in (*signature.input_arg, *signature.output_arg)}
    name = _argument_name(name)
    while name in taken:
        name += "_0"
    signature.output_arg.add(name=name, type=types.dtype_enum(value.dtype or "invalid"))
    function.results.append(function.add(RESULT, f"return {name}", [value]))
    return function.results[-1]


def declare_argument_shape(function: Graph, index: int, shape: Shape) -> None:
    header = _header(function)
    header.arg_attr[index].attr["_output_shapes"].CopyFrom(attrs.encode([shape], "list(shape)"))
    if "_input_shapes" in header.attr and index < len(header.attr["_input_shapes"].list.shape):
        header.attr["_input_shapes"].list.shape[index].CopyFrom(types.shape_to_proto(shape))


def _header(function: Graph) -> Proto:
    if function.header is None:
        raise ValueError(f"{function} is not a function")
    return function.header


def _argument_name(wanted: str) -> str:
    name = "".join(c if c.isascii() and c.isalnum() else "_" for c in wanted).lower()
    return name if name[:1].isalpha() else f"value_{name}"
