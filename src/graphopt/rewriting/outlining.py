"""Moves nodes into a function of their own: the reverse of inlining."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from graphopt.analysis import op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.fact import SMALL
from graphopt.analysis.facts import Facts
from graphopt.ir import CONTROL_RESULT, Graph, Node, Program, Value, interface, types


def is_literal(node: Node) -> bool:
    """Whether the node is a constant so small that each reader can have a copy."""
    if node.op != "Const" or node.name in node.graph.fed or "value" not in node.attrs:
        return False
    shape = types.shape_from_proto(node.attrs["value"].tensor.tensor_shape)
    return (types.element_count(shape) or 0) <= SMALL and not node.control_inputs


@dataclass(frozen=True)
class Piece:
    """Nodes in topological order, such that no path leaves them and comes back."""

    nodes: Sequence[Node]

    @property
    def graph(self) -> Graph:
        return self.nodes[0].graph

    @cached_property
    def members(self) -> frozenset[Node]:
        return frozenset(self.nodes)

    @property
    def inputs(self) -> list[Value]:
        """What it reads from outside, apart from small constants."""
        read = dict.fromkeys(value for node in self.nodes for value in node.inputs)
        return [v for v in read if v.node not in self.members and not is_literal(v.node)]

    @property
    def outputs(self) -> list[Value]:
        """What others read from it."""
        graph, found = self.graph, []
        for node in self.nodes:
            ports = {p for p, reader, _ in graph.data_edges(node) if reader not in self.members}
            found += [v for v in node.outputs if v.port in ports or node.name in graph.pinned]
        return found


def new_function(program: Program, stem: str) -> Graph:
    """An empty function in the library. TensorFlow's loader expects a number at a name's end."""
    names = (f"{stem}_{number}" for number in itertools.count(len(program.functions)))
    name = next(name for name in names if program.op_def(name) is None)
    function = program.functions[name] = interface.empty_function(Graph(name, program.op_def))
    return function


def add_parameter(facts: Facts, function: Graph, value: Value) -> Node:
    """Append an argument that takes `value`."""
    fact, dtype = facts.of(value), value.dtype or "invalid"
    name = f"input_{len(function.arguments)}"
    argument = interface.add_argument(function, name, dtype, fact.shape)
    held = _held_dtype(facts, value) if dtype == "resource" else None
    if held and function.header is not None:
        # Without this, TensorFlow cannot take a gradient with respect to the variable.
        shape = types.shape_to_proto(fact.handle.shape if fact.handle else None)
        function.header.signature.input_arg[-1].handle_data.add(dtype=held, shape=shape)
    return argument


def _held_dtype(facts: Facts, handle: Value) -> int | None:
    node = _origin(handle).node
    if node.op == "VarHandleOp":
        return types.dtype_enum(node.attr("dtype"))
    graph = node.graph
    if graph.header is None or node not in graph.arguments:
        return None
    held = graph.header.signature.input_arg[graph.arguments.index(node)].handle_data
    return int(held[0].dtype) if held else None


def _origin(handle: Value) -> Value:
    """The same variable, before the loops and identities that hand it on."""
    while handle.node.op in op_kinds.LOOPS or handle.node.op in ("Identity", "IdentityN"):
        handle = handle.node.inputs[handle.port]
    return handle


def function_of(facts: Facts, piece: Piece, stem: str) -> Graph:
    """Add a function that computes the piece's outputs from its inputs."""
    function = new_function(facts.program, stem)
    twins = {value: add_parameter(facts, function, value).output() for value in piece.inputs}
    copies: dict[Node, Node] = {}
    for node in piece.nodes:
        twin = copies[node] = function.add_copy(node)
        twin.attrs.pop("_class", None)
        for slot, value in enumerate(node.inputs):
            if value not in twins:
                twins[value] = function.add_copy(value.node).output()
                twins[value].node.attrs.pop("_class", None)
            function.connect(twins[value], twin, slot)
        for before in node.control_inputs:
            if before in copies:
                function.add_control(copies[before], twin)
        twins.update(zip(node.outputs, twin.outputs, strict=True))
        effect = facts.effects.of(node)
        if effect is Effect.WRITES:
            function.add(CONTROL_RESULT, f"finish {twin.name}", control_inputs=[twin])
        if effect is not Effect.NONE and function.header is not None:
            function.header.signature.is_stateful = True
    for index, value in enumerate(piece.outputs):
        attrs = {"T": _dtype(value)}
        result = function.add("Identity", f"result_{index}", [twins[value]], attrs)
        interface.add_result(function, f"output_{index}", result.output())
    return function


def _dtype(value: Value) -> str:
    return value.dtype or "invalid"


def replace_with_call(facts: Facts, piece: Piece, function: Graph, name: str) -> Node:
    """Remove the piece, and call a function that `function_of` made for it or for its like."""
    graph, inputs, outputs = piece.graph, piece.inputs, piece.outputs
    is_stateful = function.header is not None and function.header.signature.is_stateful
    call = graph.add(
        "StatefulPartitionedCall" if is_stateful else "PartitionedCall",
        name,
        inputs,
        {
            "f": function.name,
            "Tin": [_dtype(value) for value in inputs],
            "Tout": [_dtype(value) for value in outputs],
        },
        device=piece.nodes[0].device,
    )
    call.set_attr("_output_shapes", [facts.of(value).shape for value in outputs], "list(shape)")
    moved = dict(zip(outputs, call.outputs, strict=True))
    for value in outputs:
        for reader, slot in graph.uses(value):
            if reader not in piece.members:
                graph.reconnect(reader, slot, value, moved[value])
    for node in piece.nodes:
        for before in set(node.control_inputs) - piece.members:
            graph.add_control(before, call)
        for after in set(graph.control_outputs(node)) - piece.members:
            graph.add_control(call, after)
    fetched = {
        node.name: [moved[value] for value in node.outputs]
        for node in piece.nodes
        if node.name in graph.pinned
    }
    literals = {v.node for node in piece.nodes for v in node.inputs if is_literal(v.node)}
    for node in piece.nodes:
        graph.remove(node)
    for node in literals - piece.members:
        if not graph.successor_count(node) and node.name not in graph.pinned:
            graph.remove(node)
    for pinned, values in fetched.items():
        _stand_in(call, pinned, values)
    return call


def _stand_in(call: Node, name: str, values: list[Value]) -> None:
    dtypes = [_dtype(value) for value in values]
    if len(values) == 1:
        call.graph.add("Identity", name, values, {"T": dtypes[0]})
    elif values:
        call.graph.add("IdentityN", name, values, {"T": dtypes})
    else:
        call.graph.add("NoOp", name, control_inputs=[call])
