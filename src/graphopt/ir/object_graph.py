"""The tensor shapes that a TF2 object graph records for its functions."""

from collections.abc import Iterator, Mapping

from graphopt.ir import types
from graphopt.ir.graph import Graph
from graphopt.ir.program import Program
from graphopt.ir.types import Shape
from graphopt.tfapi.lazy import Proto


def declare_exported_shapes(
    program: Program, function: Graph, inputs: Mapping[int, Shape], outputs: Mapping[int, Shape]
) -> bool:
    """Update by position. False when a sparse or ragged value makes the positions ambiguous."""
    objects = program.meta.object_graph_def
    if function.name not in objects.concrete_functions:
        return True
    saved = objects.concrete_functions[function.name]
    count = len(function.arguments) - len(saved.bound_inputs)
    for node in objects.nodes:
        if node.bare_concrete_function.concrete_function_name == function.name:
            _declare(node.bare_concrete_function.function_spec.input_signature, count, inputs)
    _declare(saved.output_signature, len(function.results), outputs)
    return _declare(saved.canonicalized_input_signature, count, inputs)


def _declare(structure: Proto, count: int, shapes: Mapping[int, Shape]) -> bool:
    specs = list(_tensor_specs(structure))
    if len(specs) != count:
        return False
    for position, shape in shapes.items():
        specs[position].shape.CopyFrom(types.shape_to_proto(shape))
    return True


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
