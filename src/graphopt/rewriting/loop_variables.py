"""Adds variables to a While loop and removes them. Do so within `own_functions`."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

from graphopt.analysis import calls
from graphopt.ir import Graph, Node, Shape, Value, interface
from graphopt.rewriting.context import PassContext
from graphopt.rewriting.specialising import own_copy, retarget
from graphopt.tfapi.lazy import Proto

T = TypeVar("T")

_SHAPE_LISTS = ("output_shapes", "_output_shapes")
_READ_ONLY = "_read_only_resource_inputs"
# TensorFlow's gradient takes the first two for the step counter and its limit.
_RESERVED = 2


@contextlib.contextmanager
def own_functions(context: PassContext, loop: Node) -> Iterator[None]:
    """Give the loop copies of the functions that it shares, and take them back if unchanged."""
    program, call_graph = context.program, context.facts.calls
    shared = [
        function
        for function in calls.bodies(program, loop)
        if function in call_graph.exposed or len(call_graph.callers[function]) > 1
    ]
    copies = {function: own_copy(program, loop, function) for function in shared}
    if copies:
        context.refresh()
    count = len(context.report.applied_sites)
    yield
    if copies and count == len(context.report.applied_sites):
        for function, copy in copies.items():
            retarget(loop, copy, function)
            del program.functions[copy.name]
        context.refresh()


def add_invariant(loop: Node, condition: Graph, body: Graph, value: Value, shape: Shape) -> Value:
    """Pass a value from in front of the loop to its body, and return it as the body sees it."""
    dtype, index = value.dtype or "invalid", len(body.arguments)
    interface.add_argument(condition, f"hoisted_{index}", dtype, shape)
    inside = interface.add_argument(body, f"hoisted_{index}", dtype, shape).output()
    interface.add_result(body, f"hoisted_{index}", inside)
    loop.graph.connect(value, loop, index)
    for name in _SHAPE_LISTS:
        if loop.attr(name):
            loop.set_attr(name, [*loop.attr(name), shape], "list(shape)")
    _retype(loop)
    return inside


def drop_unused_invariants(loop: Node, condition: Graph, body: Graph) -> list[Value]:
    """Remove the variables that are only handed on. Returns what the loop no longer reads."""
    graph, inputs = loop.graph, loop.inputs
    unused = {
        index
        for index in range(_RESERVED, len(inputs))
        if not condition.successor_count(condition.arguments[index])
        and not loop.output(index).readers
        and body.successors(body.arguments[index]) == [body.results[index]]
    }
    if not unused or loop.name in graph.pinned:
        return []
    kept = _without(range(len(inputs)), unused)
    edges = graph.data_edges(loop)
    for slot, value in enumerate(inputs):
        graph.nx.remove_edge(value.node.name, loop.name, slot)
    for slot, index in enumerate(kept):
        graph.connect(inputs[index], loop, slot)
    for port, reader, slot in edges:
        graph.reconnect(reader, slot, loop.output(port), loop.output(kept.index(port)))
    for name in _SHAPE_LISTS:
        if loop.attr(name):
            loop.set_attr(name, _without(loop.attr(name), unused), "list(shape)")
    if read_only := loop.attr(_READ_ONLY):
        loop.set_attr(_READ_ONLY, [kept.index(i) for i in read_only if i in kept], "list(int)")
    _retype(loop)
    _drop_nodes(body, body.results, _header(body).signature.output_arg, unused)
    for function in (condition, body):
        _drop_arguments(function, unused, kept)
    return [inputs[index] for index in sorted(unused)]


def _retype(loop: Node) -> None:
    loop.set_attr("T", [(value.dtype or "").removesuffix("_ref") for value in loop.inputs])
    if "_num_original_outputs" in loop.attrs:
        loop.set_attr("_num_original_outputs", len(loop.inputs))
    loop.extra = None  # It lists the full type of each output.


def _drop_arguments(function: Graph, unused: Collection[int], kept: list[int]) -> None:
    header = _header(function)
    _drop_nodes(function, function.arguments, header.signature.input_arg, unused)
    if "_input_shapes" in header.attr:
        shapes = header.attr["_input_shapes"].list.shape
        for index in sorted(unused, reverse=True):
            del shapes[index : index + 1]
    before = type(header)(arg_attr=header.arg_attr)
    resources = dict(header.resource_arg_unique_id)
    header.ClearField("arg_attr")
    header.ClearField("resource_arg_unique_id")
    for position, index in enumerate(kept):
        if index in before.arg_attr:
            header.arg_attr[position].CopyFrom(before.arg_attr[index])
        if index in resources:
            header.resource_arg_unique_id[position] = resources[index]


def _drop_nodes(function: Graph, nodes: list[Node], args: Proto, unused: Collection[int]) -> None:
    for index in sorted(unused, reverse=True):
        function.remove(nodes.pop(index))
        del args[index]


def _without(items: Sequence[T], unused: Collection[int]) -> list[T]:
    return [item for index, item in enumerate(items) if index not in unused]


def _header(function: Graph) -> Proto:
    return function.header
