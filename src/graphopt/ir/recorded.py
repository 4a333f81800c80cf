"""The shapes that a file records beside the graph, which loaders check against the real ones."""

from collections.abc import Iterator, Mapping, Sequence

from graphopt.ir import ARGUMENT, RESULT, Node, Value, types
from graphopt.ir.graph import Graph
from graphopt.ir.interface import SHAPE_LISTS, declare_argument_shape
from graphopt.ir.program import Program
from graphopt.ir.types import Shape
from graphopt.tfapi.lazy import Proto


def record_shapes(program: Program, found: Mapping[Node, Sequence[Shape]]) -> None:
    """Write the shapes of the nodes' outputs: on them, in their functions and in the signatures."""
    for node, shapes in found.items():
        if node.op == ARGUMENT and node.output().dtype not in types.HANDLES:
            declare_argument_shape(node.graph, node.graph.arguments.index(node), shapes[0])
        if not node.attrs.keys().isdisjoint(("body", "then_branch", "branches")):
            node.set_attr("output_shapes", shapes)
        if shapes and node.op != "Const":
            node.set_attr("_output_shapes", shapes, "list(shape)")
    for signature in program.meta.signature_def.values():
        for info in (*signature.inputs.values(), *signature.outputs.values()):
            for node in program.main_nodes(info.name):
                if shapes := found.get(node, ()):
                    shape = shapes[program.main.value(info.name).port]
                    info.tensor_shape.CopyFrom(types.shape_to_proto(shape))


def record_size(program: Program, value: Value, axis: int, size: int) -> None:
    """A dynamic size stays dynamic."""
    for shape in _shapes_of(program, value):
        if axis < len(shape.dim) and shape.dim[axis].size >= 0:
            shape.dim[axis].size = size


def forget_size(program: Program, function: Graph, size: int) -> None:
    """Let a function take any size wherever it records this one."""
    for value in (value for node in function for value in node.outputs):
        if value.node.op != "Const":
            for dim in (dim for shape in _shapes_of(program, value) for dim in shape.dim):
                dim.size = -1 if dim.size == size else dim.size


def _shapes_of(program: Program, value: Value) -> Iterator[Proto]:
    """TensorShapeProtos that may be changed in place. A variable's are those of its value."""
    node, graph = value.node, value.node.graph
    for name in SHAPE_LISTS:
        if name in node.attrs:
            yield from _own_attr(node, name).list.shape[value.port : value.port + 1]
    if "shape" in node.attrs:
        yield _own_attr(node, "shape").shape
    if "_handle_shapes" in node.attrs:
        yield from _own_attr(node, "_handle_shapes").list.shape
    header = graph.header
    if header is None:
        return
    if node.op == ARGUMENT:
        index = graph.arguments.index(node)
        yield from (spec.shape for spec in exported_specs(program, node))
        yield from (held.shape for held in header.signature.input_arg[index].handle_data)
        if index in header.arg_attr:
            for attr in header.arg_attr[index].attr.values():
                yield from attr.list.shape
        if "_input_shapes" in header.attr:
            yield from header.attr["_input_shapes"].list.shape[index : index + 1]
    for result in (reader for reader in value.readers if reader.op == RESULT):
        declared = header.signature.output_arg[graph.results.index(result)]
        yield from (
            each.shape for each in (*declared.handle_data, *exported_specs(program, result))
        )


def _own_attr(node: Node, name: str) -> Proto:
    """Attributes are shared between copies of a model."""
    copy = type(node.attrs[name])()
    copy.CopyFrom(node.attrs[name])
    node.set_attr(name, copy)
    return copy


def declare_exported_shape(program: Program, end: Node, shape: Shape) -> bool:
    """For an argument or a result. False when its specs cannot be found."""
    specs = list(exported_specs(program, end))
    for spec in specs:
        spec.shape.CopyFrom(types.shape_to_proto(shape))
    return bool(specs) or end.graph.name not in program.meta.object_graph_def.concrete_functions


def exported_specs(program: Program, end: Node) -> Iterator[Proto]:
    """The TensorSpecs of an argument or a result, to be changed in place.

    There are none where a sparse or ragged value makes the positions ambiguous.
    """
    objects, function = program.meta.object_graph_def, end.graph
    if function.name not in objects.concrete_functions:
        return
    saved = objects.concrete_functions[function.name]
    ends, structures = function.results, [saved.output_signature]
    if end.op == ARGUMENT:
        ends = function.arguments[: len(function.arguments) - len(saved.bound_inputs)]
        structures = [saved.canonicalized_input_signature]
        for node in objects.nodes if end in ends else ():
            if node.bare_concrete_function.concrete_function_name == function.name:
                structures.append(node.bare_concrete_function.function_spec.input_signature)
            if function.name in node.function.concrete_functions:
                structures.append(node.function.function_spec.input_signature)
    for specs in (list(_tensor_specs(structure)) for structure in structures):
        if len(specs) == len(ends) and end in ends:
            yield specs[ends.index(end)]


def _tensor_specs(structure: Proto) -> Iterator[Proto]:
    """In the order of `tf.nest.flatten`."""
    kind = structure.WhichOneof("kind")
    children = []
    if kind == "tensor_spec_value":
        yield structure.tensor_spec_value
    elif kind in ("list_value", "tuple_value"):
        children = getattr(structure, kind).values
    elif kind == "dict_value":
        children = [child for _, child in sorted(structure.dict_value.fields.items())]
    elif kind == "named_tuple_value":
        children = [pair.value for pair in structure.named_tuple_value.values]
    for child in children:
        yield from _tensor_specs(child)
