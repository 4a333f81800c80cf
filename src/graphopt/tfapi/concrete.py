"""Takes a live ConcreteFunction apart, and builds one from FunctionDefs."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from graphopt.tfapi.lazy import LazyModule, Proto, tf

F = TypeVar("F", bound=Callable[..., Any])

_concrete: Any = LazyModule("tensorflow.python.eager.polymorphic_function.concrete_function")
_arguments: Any = LazyModule("tensorflow.python.eager.polymorphic_function.function_type_utils")
_deserialization: Any = LazyModule("tensorflow.python.saved_model.function_deserialization")
_variables: Any = LazyModule("tensorflow.python.ops.resource_variable_ops")
_handles: Any = LazyModule("tensorflow.python.ops.handle_data_util")
_while: Any = LazyModule("tensorflow.python.ops.while_v2")
_cond: Any = LazyModule("tensorflow.python.ops.cond_v2")
_ops: Any = LazyModule("tensorflow.python.framework.ops")
_custom_gradient: Any = LazyModule("tensorflow.python.ops.custom_gradient")


def without_autograph(function: F) -> F:
    """Unlike `do_not_convert`, it leaves AutoGraph on for any `tf.function` that it traces."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def library_of(function: Any) -> tuple[Proto, dict[str, Any]]:
    """A GraphDef that defines the function and all that it calls, and their FuncGraphs by name."""
    graph = tf.Graph()
    function.add_to_graph(graph)
    traced = {tf.compat.as_str(name): f.graph for name, f in graph._functions.items()}
    return graph.as_graph_def(add_shapes=True), {n: g for n, g in traced.items() if g is not None}


def rebuilt(original: Any, library: Proto) -> Any:
    """The library's function of the original's name, with the original's arguments and captures."""
    name = tf.compat.as_str(original.name)
    attributes = next(f.attr for f in library.function if f.signature.name == name)

    def is_relevant(record: logging.LogRecord) -> bool:
        return "unsaved custom gradients" not in str(record.msg)  # They live in this process.

    logging.getLogger("absl").addFilter(is_relevant)
    try:
        loaded = _deserialization.load_function_def_library(library)
    finally:
        logging.getLogger("absl").removeFilter(is_relevant)
    for function in loaded.values():
        _pass_handle_data_on(function.graph)
    graph = loaded[name].graph
    graph.variables = original.variables
    graph.structured_input_signature = original.structured_input_signature
    graph.structured_outputs = original.structured_outputs
    function = _concrete.ConcreteFunction.from_func_graph(graph, original.function_type, attributes)
    function.set_external_captures(original._captured_inputs)
    function._arg_keywords = original._arg_keywords
    function._num_positional_args = original._num_positional_args
    return function


def _pass_handle_data_on(graph: Any) -> None:
    """An import tells only the arguments what their variables hold, and gradients need more."""
    for op in graph.get_operations():
        if op.type in ("Identity", "IdentityN", "While", "StatelessWhile"):
            for source, target in zip(op.inputs, op.outputs, strict=True):
                if source.dtype == tf.resource:
                    _handles.copy_handle_data(source, target)
        if op.type in ("While", "If", "Case"):
            # A gradient imports the bodies once more, unless it finds them on the op.
            for attribute, body in _bodies(op).items():
                _pass_handle_data_on(body)
                setattr(op, attribute, body)


def _bodies(op: Any) -> dict[str, Any]:
    if op.type == "While":
        body = _while._get_graph(op, "body", "_body_graph")
        for source, target in zip(op.inputs, body.inputs, strict=True):
            _handles.copy_handle_data(source, target)
        return {"_body_graph": body}
    branches = _cond.get_func_graphs(op)
    if op.type == "If":
        return {"_true_graph": branches[0], "_false_graph": branches[1]}
    return {f"_branch_graph_{index}": branch for index, branch in enumerate(branches)}


def with_defaults(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """A `tf.function` fills in default arguments, but its ConcreteFunctions do not."""
    bound = _arguments.bind_function_inputs(
        tuple(args), kwargs, function._function_type, function._default_values
    )
    return bound.args, bound.kwargs


def flat_arguments(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The tensors that the function would get for this call, without its captures."""
    try:
        bound = _arguments.canonicalize_function_inputs(tuple(args), kwargs, function.function_type)
        return list(function.function_type.unpack_inputs(bound))
    except TypeError:
        # A signature also takes its tensors by position.
        names = function._arg_keywords or ()
        if len(args) + len(kwargs) != len(names) or not set(kwargs) <= set(names[len(args) :]):
            raise
        values = [*args, *(kwargs[name] for name in names[len(args) :])]
        return [
            tf.convert_to_tensor(value, placeholder.dtype)
            for value, placeholder in zip(values, function.inputs, strict=False)
        ]


def call_flat(function: Any, arguments: Sequence[Any], captures: Sequence[Any]) -> Any:
    return function._call_flat(list(arguments), list(captures))


def variables_of(function: Any, arguments: Sequence[Any]) -> list[Any]:
    """Every variable that a call touches. TensorFlow lists only the captured ones that it reads."""
    found = {id(variable.handle): variable for variable in function.variables}
    for handle in (*arguments, *function.captured_inputs):
        is_other = handle.dtype == tf.resource and id(handle) not in found
        if is_other and tf.raw_ops.VarIsInitializedOp(resource=handle):
            held = _variables.get_eager_safe_handle_data(handle).shape_and_type[0]
            found[id(handle)] = _variables.BaseResourceVariable(
                shape=tf.TensorShape(held.shape), dtype=held.dtype, handle=handle, trainable=True
            )
    return list(found.values())


def custom_gradients(graph: Any) -> Iterator[tuple[Any, Callable[..., Any]]]:
    """Each op that `tf.custom_gradient` left in a FuncGraph, with its gradient function."""
    for op in graph.get_operations():
        if op.type == "IdentityN" and "_gradient_op_type" in op.node_def.attr:
            yield op, _ops.get_gradient_function(op)


def register_gradient(gradient: Callable[..., Any]) -> str:
    name = str(_custom_gradient.generate_name())
    tf.RegisterGradient(name)(gradient)
    return name
