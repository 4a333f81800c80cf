"""Keeps a custom gradient working when its node is copied into another function.

A saved gradient function finds the tensors that it captured by their names in one function. The
copy needs a gradient function of its own, which finds the copied tensors.
"""

from collections.abc import Mapping

from graphopt.ir.graph import Graph
from graphopt.ir.node import Node, Value
from graphopt.ir.program import Program

_ATTRIBUTE = "_gradient_op_type"


def registered_gradients(program: Program) -> dict[str, Graph]:
    """The saved gradient functions, by the `_gradient_op_type` of their nodes."""
    listed, functions = program.meta.graph_def.library.registered_gradients, program.functions
    named = {gradient.registered_op_type: gradient.gradient_func for gradient in listed}
    return {op_type: functions[name] for op_type, name in named.items() if name in functions}


def paired_gradients(program: Program) -> dict[str, str]:
    """For each function that was given a gradient function of its own, that one's name."""
    return {g.function_name: g.gradient_func for g in program.meta.graph_def.library.gradient}


def rebind_gradients(program: Program, source: Graph, twins: Mapping[Value, Value]) -> None:
    """`twins` holds the copy of each value of `source`."""
    if program.object_graph is None or not source.pinned:
        return
    gradients = registered_gradients(program)
    for node in source:
        if node.attr(_ATTRIBUTE) in gradients and (twin := twins.get(node.output())) is not None:
            _rebind(program, gradients[node.attr(_ATTRIBUTE)], source, twin.node, twins)


def rebind_clone(program: Program, source: Graph, clone: Graph) -> None:
    twins = {value: clone.value(value.name) for node in source for value in node.outputs}
    rebind_gradients(program, source, twins)


def captured_values(program: Program) -> list[Value]:
    """What gradient functions captured. The TF2 loader looks each up by its name."""
    tensors = (saved.captured_tensor for saved in program.meta.object_graph_def.nodes)
    named = ((program.functions.get(t.concrete_function), t.name) for t in tensors)
    return [f.value(name) for f, name in named if f is not None and name.partition(":")[0] in f]


def _rebind(
    program: Program, gradient: Graph, source: Graph, node: Node, twins: Mapping[Value, Value]
) -> None:
    objects = program.meta.object_graph_def
    if gradient.name not in objects.concrete_functions or not node.graph.is_function:
        return
    captured = {
        position: twins.get(source.value(tensor.name))
        for position, index in enumerate(objects.concrete_functions[gradient.name].bound_inputs)
        if (tensor := objects.nodes[index].captured_tensor).concrete_function == source.name
        if tensor.name.partition(":")[0] in source
    }
    if not captured:
        return
    own = program.clone_function(gradient)
    saved = objects.concrete_functions[own.name]
    saved.CopyFrom(objects.concrete_functions[gradient.name])
    for position, value in captured.items():
        if value is not None:
            saved.bound_inputs[position] = len(objects.nodes)
            tensor = objects.nodes.add().captured_tensor
            tensor.name, tensor.concrete_function = value.name, node.graph.name
            node.graph.pinned.add(value.node.name)
    op_type = f"CustomGradient-{own.name}"
    registered = program.meta.graph_def.library.registered_gradients
    registered.add(gradient_func=own.name, registered_op_type=op_type)
    node.set_attr(_ATTRIBUTE, op_type, "string")
