"""The tensor shapes that a TF2 object graph records for its functions."""

from collections.abc import Iterator, Mapping, Sequence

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


def exported_specs(
    program: Program, function: Graph, inputs: Sequence[int], outputs: Sequence[int]
) -> Iterator[Proto]:
    """The TensorSpecs that describe these arguments and results, to be changed in place."""
    objects = program.meta.object_graph_def
    if function.name not in objects.concrete_functions:
        return
    saved = objects.concrete_functions[function.name]
    count = len(function.arguments) - len(saved.bound_inputs)
    given = [index for index in inputs if index < count]
    structures = [saved.canonicalized_input_signature]
    for node in objects.nodes if given else ():
        if node.bare_concrete_function.concrete_function_name == function.name:
            structures.append(node.bare_concrete_function.function_spec.input_signature)
        if function.name in node.function.concrete_functions:
            structures.append(node.function.function_spec.input_signature)
    for structure, positions in [
        *((s, given) for s in structures),
        (saved.output_signature, outputs),
    ]:
        specs = list(_tensor_specs(structure))
        yield from (specs[position] for position in positions if position < len(specs))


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
