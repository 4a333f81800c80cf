"""Moves nodes into a function of their own: the reverse of inlining."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from graphopt.analysis import op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.fact import SMALL
from graphopt.analysis.facts import Facts
from graphopt.ir import ARGUMENT, CONTROL_RESULT, Graph, Node, Value, interface, types
from graphopt.ir.traversal import behind_identities
from graphopt.rewriting.replacing import add_waits, remove_idle, stand_in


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
    ends: tuple[list[Value], list[Value]] | None = field(default=None, kw_only=True)
    """Its inputs and outputs, where their order matters."""

    @property
    def graph(self) -> Graph:
        return self.nodes[0].graph

    @cached_property
    def members(self) -> frozenset[Node]:
        return frozenset(self.nodes)

    @property
    def inputs(self) -> list[Value]:
        """What it reads from outside, apart from small constants."""
        if self.ends:
            return self.ends[0]
        read = dict.fromkeys(value for node in self.nodes for value in node.inputs)
        return [v for v in read if v.node not in self.members and not is_literal(v.node)]

    @property
    def outputs(self) -> list[Value]:
        """What others read from it."""
        if self.ends:
            return self.ends[1]
        graph, found = self.graph, []
        for node in self.nodes:
            ports = {p for p, reader, _ in graph.data_edges(node) if reader not in self.members}
            found += [v for v in node.outputs if v.port in ports or node.name in graph.pinned]
        return found


def add_parameter(facts: Facts, function: Graph, value: Value) -> Node:
    """Append an argument that takes `value`."""
    fact, dtype = facts.of(value), value.dtype or "invalid"
    name = f"input_{len(function.arguments)}"
    argument = interface.add_argument(function, name, dtype, fact.shape)
    if dtype == "resource":
        source = behind_identities(value, op_kinds.LOOPS | {"IdentityN"}).node
        held = interface.variable_dtype(source) if source.op == ARGUMENT else None
        if held := source.attr("dtype") if source.op == "VarHandleOp" else held:
            interface.declare_variable(argument, held, fact.handle.shape if fact.handle else None)
    return argument


def function_of(facts: Facts, piece: Piece, stem: str) -> Graph:
    """Add a function that computes the piece's outputs from its inputs."""
    function = facts.program.new_function(stem)
    twins = {value: add_parameter(facts, function, value).output() for value in piece.inputs}
    for node in piece.nodes:
        for value in node.inputs:
            if value not in twins:
                function.add_twin(value.node, twins)
        twin = function.add_twin(node, twins)
        waits = [before for before in node.control_inputs if before in piece.members]
        add_waits((twins[before.output()].node for before in waits), [twin])
        effect = facts.effects.of(node)
        if effect is Effect.WRITES:
            function.add(CONTROL_RESULT, f"finish {twin.name}", control_inputs=[twin])
        if effect is not Effect.NONE:
            interface.make_stateful(function)
    for index, value in enumerate(piece.outputs):
        result = function.add("Identity", f"result_{index}", [twins[value]], {"T": _dtype(value)})
        interface.add_result(function, f"output_{index}", result.output())
    return function


def _dtype(value: Value) -> str:
    return value.dtype or "invalid"


def replace_with_call(facts: Facts, piece: Piece, function: Graph, name: str) -> Node:
    """Remove the piece, and call a function that `function_of` made for it or for its like."""
    graph, inputs, outputs = piece.graph, piece.inputs, piece.outputs
    literals = {v.node for node in piece.nodes for v in node.inputs if is_literal(v.node)}
    op = "StatefulPartitionedCall" if interface.is_stateful(function) else "PartitionedCall"
    attrs = {"f": function.name, "Tin": [*map(_dtype, inputs)], "Tout": [*map(_dtype, outputs)]}
    call = graph.add(op, name, inputs, attrs, device=piece.nodes[0].device)
    call.set_attr("_output_shapes", [facts.of(value).shape for value in outputs], "list(shape)")
    moved = dict(zip(outputs, call.outputs, strict=True))
    for node in piece.nodes:
        graph.hand_over_reads(node, {v.port: moved[v] for v in node.outputs if v in moved})
        add_waits(set(node.control_inputs) - piece.members, [call])
        add_waits([call], set(graph.control_outputs(node)) - piece.members)
    fetched = {
        node.name: [moved[value] for value in node.outputs]
        for node in piece.nodes
        if node.name in graph.pinned
    }
    for node in piece.nodes:
        graph.remove(node)
    remove_idle(literals - piece.members)
    for pinned, values in fetched.items():
        add_waits([] if values else [call], [stand_in(graph, pinned, values)])
    return call


def call_only_if(call: Node, condition: Value, otherwise: Graph) -> None:
    """Turn the call into a branch, whose other arm is a function of the same arguments."""
    call.graph.change_op(call, "If" if call.op == "StatefulPartitionedCall" else "StatelessIf")
    call.set_attr("Tcond", condition.dtype)
    call.set_attr("then_branch", call.attr("f"))
    call.set_attr("else_branch", otherwise.name)
    call.drop_attrs("f")
    call.graph.set_inputs(call, [condition, *call.inputs])
