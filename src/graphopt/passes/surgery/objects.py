"""The object graph's side of a signature, which `tf.saved_model.load` calls."""

from collections.abc import Collection, Mapping

from graphopt.analysis import calls
from graphopt.ir import Program, Value, interface, types
from graphopt.ir.custom_gradients import registered_gradients
from graphopt.ir.traversal import post_order, reachable
from graphopt.passes.weights.checkpoint import CONTAINERS, drop_children, make_empty
from graphopt.rewriting import PassContext
from graphopt.rewriting.outlining import Piece, function_of
from graphopt.tfapi.lazy import Proto

_CODE = ("function", "bare_concrete_function", "resource", "constant", "captured_tensor")


def captures(program: Program) -> dict[Value, int]:
    """The object that each variable, table and constant of the main graph stands for."""
    exported = program.meta.object_graph_def.concrete_functions if program.object_graph else {}
    return {
        value: bound
        for site in calls.call_sites(program, program.main)
        if (function := calls.callee(program, site)) and function.name in exported
        for value, bound in zip(
            reversed(site.inputs), reversed(exported[function.name].bound_inputs), strict=False
        )
    }


def signature_map(program: Program) -> Proto:
    objects = program.meta.object_graph_def.nodes
    return next(objects[c.node_id] for c in objects[0].children if c.local_name == "signatures")


def export(
    context: PassContext,
    name: str,
    inputs: Mapping[str, Value],
    outputs: Mapping[str, Value],
    captured: Mapping[Value, int],
) -> dict[str, Value]:
    """Move what the outputs need into the signature's function. Returns the outputs of its call."""
    program, facts, main = context.program, context.facts, context.program.main
    inputs, outputs = dict(sorted(inputs.items())), dict(sorted(outputs.items()))
    outside = {value.node for value in (*inputs.values(), *captured)}
    ends = [main.add("Identity", "end", [v], {"T": v.dtype}) for v in outputs.values()]
    nodes = post_order(ends, main.predecessors, outside)
    bound = list({value: None for node in nodes for value in node.inputs if value in captured})
    piece = Piece(nodes, ends=([*inputs.values(), *bound], [end.output() for end in ends]))
    function = function_of(facts, piece, "__inference_signature_wrapper")
    interface.make_stateful(function)
    dtypes = {"Tin": [v.dtype for v in piece.inputs], "Tout": [v.dtype for v in piece.outputs]}
    call = main.add(
        "StatefulPartitionedCall",
        "StatefulPartitionedCall",
        piece.inputs,
        dtypes | {"f": function.name},
    )

    objects = program.meta.object_graph_def
    saved = objects.concrete_functions[function.name]
    saved.bound_inputs.extend(captured[value] for value in bound)
    positional, keywords = (
        saved.canonicalized_input_signature.tuple_value.values.add() for _ in "ab"
    )
    positional.tuple_value.SetInParent()
    for structure, values in ((keywords, inputs), (saved.output_signature, outputs)):
        structure.dict_value.SetInParent()
        for key, value in values.items():
            spec = structure.dict_value.fields[key].tensor_spec_value
            spec.name, spec.dtype = key, types.dtype_enum(value.dtype or "invalid")
            spec.shape.CopyFrom(types.shape_to_proto(facts.of(value).shape))
    (child,) = (child for child in signature_map(program).children if child.local_name == name)
    entry = objects.nodes[child.node_id]
    entry.Clear()
    entry.bare_concrete_function.concrete_function_name = function.name
    entry.bare_concrete_function.argument_keywords.extend(inputs)
    entry.bare_concrete_function.allowed_positional_arguments = int(len(inputs) == 1)
    forget_unreferenced(program)
    return dict(zip(outputs, call.outputs, strict=True))


def keep_only_signatures(program: Program) -> None:
    """Every other exported function goes, with the tables and constants that only it used."""
    objects = program.meta.object_graph_def.nodes
    for node in program.nodes:
        node.drop_attrs("_gradient_op_type")
    for function in program.functions.values():
        function.pinned.clear()
    program.meta.graph_def.library.ClearField("registered_gradients")
    program.is_dismantled = True
    for saved in program.keras_objects:
        saved.user_object.identifier = "_generic_user_object"
        saved.user_object.ClearField("metadata")

    def used_by(index: int) -> list[int]:
        saved, exported = objects[index], program.meta.object_graph_def.concrete_functions
        found = [
            each for name in interface.traces_of(saved) for each in exported[name].bound_inputs
        ]
        children = saved.children if saved.HasField("resource") or saved.registered_name else ()
        found += [reference.node_id for reference in (*children, *saved.dependencies)]
        for saveable in saved.saveable_objects.values():
            found += [saveable.save_function, saveable.restore_function]
        return found

    roots = [child.node_id for child in signature_map(program).children]
    roots += [
        i for i, saved in enumerate(objects) if saved.saveable_objects or saved.registered_name
    ]
    needed = reachable(roots, used_by)
    code = {index for index, saved in enumerate(objects) if saved.WhichOneof("kind") in _CODE}
    remove(program, code - needed.keys())


def remove(program: Program, gone: Collection[int]) -> None:
    """Objects are referred to by position, so an empty one keeps each place."""
    objects = program.meta.object_graph_def.nodes
    for index in gone:
        make_empty(objects[index])
    for saved in objects:
        if saved.user_object.identifier not in CONTAINERS:
            drop_children(saved, gone)
    forget_unreferenced(program)


def forget_unreferenced(program: Program) -> None:
    objects = program.meta.object_graph_def
    named = {name for saved in objects.nodes for name in interface.traces_of(saved)}
    named |= {saved.captured_tensor.concrete_function for saved in objects.nodes}
    named |= {function.name for function in registered_gradients(program).values()}
    for name in set(objects.concrete_functions) - named:
        del objects.concrete_functions[name]
