"""Changes to a function's header, and to the operands of the nodes that run it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

from graphopt.ir import attrs, types
from graphopt.ir.graph import Graph
from graphopt.ir.node import ARGUMENT, RESULT, Node, Value
from graphopt.ir.program import Program
from graphopt.ir.types import Shape
from graphopt.tfapi.lazy import Proto

T = TypeVar("T")

SHAPE_LISTS = ("output_shapes", "_output_shapes")
_READ_ONLY = "_read_only_resource_inputs"


def add_argument(function: Graph, name: str, dtype: str, shape: Shape = None) -> Node:
    """Append an argument."""
    header = _header(function)
    name = _free_name(function, name)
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
    signature, name = _header(function).signature, _free_name(function, name)
    signature.output_arg.add(name=name, type=types.dtype_enum(value.dtype or "invalid"))
    function.results.append(function.add(RESULT, f"return {name}", [value]))
    return function.results[-1]


def declare_argument_shape(function: Graph, index: int, shape: Shape) -> None:
    header = _edited(function)
    header.arg_attr[index].attr["_output_shapes"].CopyFrom(attrs.encode([shape], "list(shape)"))
    if "_input_shapes" in header.attr and index < len(header.attr["_input_shapes"].list.shape):
        header.attr["_input_shapes"].list.shape[index].CopyFrom(types.shape_to_proto(shape))


def remove_arguments(program: Program, function: Graph, gone: Collection[int]) -> None:
    header, count = _header(function), len(function.arguments)
    kept = _without(range(count), gone)
    exported = program.meta.object_graph_def.concrete_functions
    if function.name in exported:
        bound = exported[function.name].bound_inputs
        _delete(bound, {index - count + len(bound) for index in gone})
    if "_input_shapes" in header.attr:
        _delete(header.attr["_input_shapes"].list.shape, gone)
    attributes, resources = header.arg_attr, header.resource_arg_unique_id
    before = type(header)(arg_attr=attributes, resource_arg_unique_id=resources)
    attributes.clear()
    resources.clear()
    for new, old in enumerate(kept):
        if old in before.arg_attr:
            attributes[new].CopyFrom(before.arg_attr[old])
        if old in before.resource_arg_unique_id:
            resources[new] = before.resource_arg_unique_id[old]
    _remove_ends(function.arguments, header.signature.input_arg, gone)


def remove_results(function: Graph, gone: Collection[int]) -> None:
    _remove_ends(function.results, _header(function).signature.output_arg, gone)


def add_operand(site: Node, value: Value, shape: Shape) -> None:
    """Append an input to a call or a branch, or a variable to a loop."""
    site.graph.connect(value, site, len(site.inputs))
    listed = _operand_types(site)
    site.set_attr(listed, [*site.attr(listed), (value.dtype or "").removesuffix("_ref")])
    if value.dtype == "resource" and site.attr(_READ_ONLY):
        site.set_attr(_READ_ONLY, [*site.attr(_READ_ONLY), len(site.inputs) - 1])
    if listed == "T":
        for name in filter(site.attr, SHAPE_LISTS):
            site.set_attr(name, [*site.attr(name), shape], "list(shape)")
        _recount_outputs(site)


def remove_operands(site: Node, gone: Collection[int], unread: Collection[int] = ()) -> None:
    """`gone` are positions among its functions' arguments, and `unread` among its outputs."""
    graph, listed = site.graph, _operand_types(site)
    first = len(site.inputs) - len(site.attr(listed))  # A branch's selector comes before them.
    slots = _without(range(len(site.inputs)), {first + index for index in gone})
    ports, inputs = _without(range(len(site.outputs)), unread), site.inputs
    graph.set_inputs(site, [inputs[slot] for slot in slots])
    site.set_attr(listed, _without(site.attr(listed), gone))
    if read_only := site.attr(_READ_ONLY):
        site.set_attr(_READ_ONLY, [slots.index(i) for i in read_only if i in slots], "list(int)")
    if unread:
        graph.hand_over_reads(site, {old: site.output(new) for new, old in enumerate(ports)})
        for name in filter(site.attr, ("Tout", *SHAPE_LISTS)):
            site.set_attr(name, _without(site.attr(name), unread), "list(shape)")
        _recount_outputs(site)


def remove_loop_variables(program: Program, loop: Node, gone: Collection[int]) -> None:
    """Nothing may read them afterwards, and no other loop may run the two functions."""
    condition, body = (program.functions[loop.attr(name)] for name in ("cond", "body"))
    remove_results(body, gone)
    remove_arguments(program, condition, gone)
    remove_arguments(program, body, gone)
    remove_operands(loop, gone, gone)


def retype(end: Node, dtype: str, held: Mapping[str, str] | None = None) -> None:
    """Declare an argument's or a result's dtype. `held` maps the dtypes behind its handle."""
    declared, is_argument = _declaration(end), end.op == ARGUMENT
    attributes = _edited(end.graph).arg_attr
    index = end.graph.arguments.index(end) if is_argument else None
    if types.dtype_name(declared.type) in types.HANDLES - {dtype}:
        declared.ClearField("handle_data")
        if index is not None:
            attributes.pop(index, None)
            declare_argument_shape(end.graph, index, None)
    declared.type = types.dtype_enum(dtype)
    declared.ClearField("experimental_full_type")
    enums = {types.dtype_enum(old): types.dtype_enum(new) for old, new in (held or {}).items()}
    for content in declared.handle_data:
        content.dtype = enums.get(content.dtype, content.dtype)
    for attr in attributes[index].attr.values() if index in list(attributes) else ():
        if attr.list.type:
            attr.list.type[:] = [enums.get(enum, enum) for enum in attr.list.type]


def retype_value(value: Value, dtype: str) -> None:
    """For a handle that becomes a tensor, or the reverse, in the nodes that only hand it on."""
    node, port = value
    node.extra = None
    node.drop_attrs("_output_shapes", "_handle_shapes", "_handle_dtypes", _READ_ONLY)
    if node.op == ARGUMENT or isinstance(node.attr("T"), str):
        node.set_attr("T", dtype, "type")
    else:
        _set_item(node, "Tout" if "Tout" in node.attrs else "T", port, dtype)
        _set_item(node, "output_shapes", port, None)
    if node.op == ARGUMENT:
        retype(node, dtype)


def retype_read(reader: Node, slot: int, dtype: str) -> None:
    """The other end of `retype_value`: a result, or an operand of a call or a branch."""
    if reader.op == RESULT:
        retype(reader, dtype)
    elif "Tin" in reader.attrs:
        reader.drop_attrs(_READ_ONLY)
        _set_item(reader, "Tin", slot - len(reader.inputs), dtype)


def add_output(site: Node, dtype: str) -> Value:
    """For a call or a branch whose functions have gained a result."""
    site.set_attr("Tout", [*site.attr("Tout"), dtype])
    for name in filter(site.attr, SHAPE_LISTS):
        site.set_attr(name, [*site.attr(name), None], "list(shape)")
    _recount_outputs(site)
    return site.outputs[-1]


def _set_item(node: Node, name: str, index: int, item: object) -> None:
    if items := node.attr(name):
        items[index] = item
        node.set_attr(name, items)


def declared_dtype(end: Node) -> str:
    return types.dtype_name(_declaration(end).type)


def declare_variable(argument: Node, dtype: str, shape: Shape) -> None:
    """Without this, TensorFlow cannot take a gradient with respect to the variable."""
    held = _declaration(argument).handle_data
    held.add(dtype=types.dtype_enum(dtype), shape=types.shape_to_proto(shape))


def variable_dtype(argument: Node) -> str | None:
    held = _declaration(argument).handle_data
    return types.dtype_name(held[0].dtype) if held else None


def is_stateful(function: Graph) -> bool:
    return bool(_header(function).signature.is_stateful)


def make_stateful(function: Graph) -> None:
    _header(function).signature.is_stateful = True


def marks(function: Graph) -> list[str]:
    """The names of its attributes. A main graph has none."""
    return list(function.header.attr) if function.header is not None else []


def mark(function: Graph, *names: str) -> None:
    for name in names:
        _edited(function).attr[name].CopyFrom(attrs.encode(True))


def unmark(function: Graph, *names: str) -> None:
    for name in names:
        _edited(function).attr.pop(name, None)


def forget_attributes(graph: Graph) -> None:
    """Those of a function and of its arguments."""
    for field in ("attr", "arg_attr", "resource_arg_unique_id") if graph.is_function else ():
        _edited(graph).ClearField(field)


def _edited(function: Graph) -> Proto:
    function.edits.count += 1
    return _header(function)


def _header(function: Graph) -> Proto:
    if function.header is None:
        raise ValueError(f"{function} is not a function")
    return function.header


def _declaration(end: Node) -> Proto:
    function, signature = end.graph, _header(end.graph).signature
    if end.op == ARGUMENT:
        return signature.input_arg[function.arguments.index(end)]
    return signature.output_arg[function.results.index(end)]


def _operand_types(site: Node) -> str:
    return "Tin" if "Tin" in site.attrs else "T"


def _recount_outputs(site: Node) -> None:
    if "_num_original_outputs" in site.attrs:
        site.set_attr("_num_original_outputs", len(site.outputs))
    site.extra = None  # It lists the full type of each output.


def _remove_ends(ends: list[Node], declarations: Proto, gone: Collection[int]) -> None:
    for index in gone:
        ends[index].graph.remove(ends[index])
    _delete(ends, gone)
    _delete(declarations, gone)


def _delete(items: Any, gone: Collection[int]) -> None:
    for index in sorted((index for index in gone if 0 <= index < len(items)), reverse=True):
        del items[index]


def _without(items: Sequence[T], gone: Collection[int]) -> list[T]:
    return [item for index, item in enumerate(items) if index not in gone]


def _free_name(function: Graph, wanted: str) -> str:
    signature = _header(function).signature
    taken = {arg.name for arg in (*signature.input_arg, *signature.output_arg)}
    name = "".join(c if c.isascii() and c.isalnum() else "_" for c in wanted).lower()
    name = name if name[:1].isalpha() else f"value_{name}"
    while name in taken or name in function:
        name += "_0"
    return name


def traces_of(saved: Proto) -> list[str]:
    """The names of the functions that an entry of the object graph stands for."""
    names = *saved.function.concrete_functions, saved.bare_concrete_function.concrete_function_name
    return list(filter(None, names))
