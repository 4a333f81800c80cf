"""Keeps a compiled loop from the calls in which it takes no step.

XLA compiles the body even then, and fails if the body does not suit the sizes.
"""

from graphopt.analysis.facts import Facts
from graphopt.analysis.loops import Loop, integer
from graphopt.ir import Graph, Node, Value
from graphopt.rewriting.building import Builder
from graphopt.rewriting.outlining import Piece, function_of, replace_with_call


def first_step_test(loop: Loop, piece: Piece) -> list[tuple[str, Value | int, Value | int]] | None:
    """The comparisons that let the loop start. None if they need something inside the piece."""

    def outside(index: int) -> Value | int:
        known = loop.start(index)
        return loop.node.inputs[index] if known is None else known

    tests = []
    for bound in loop.bounds:
        known = integer(loop.in_condition.of(bound.limit))
        limit = (
            outside(loop.condition.arguments.index(bound.limit.node)) if known is None else known
        )
        tests.append(("LessEqual" if bound.inclusive else "Less", outside(bound.counter), limit))
    values = [value for test in tests for value in test[1:] if isinstance(value, Value)]
    return tests if values and piece.members.isdisjoint(v.node for v in values) else None


def loop_starts(loop: Loop, piece: Piece) -> Value:
    """Add the nodes that tell whether the loop takes a step."""
    build = Builder(loop.node)
    result = None
    for op, *operands in first_step_test(loop, piece) or ():
        dtype = next((value.dtype for value in operands if isinstance(value, Value)), None)
        if dtype is not None:
            inputs = [x if isinstance(x, Value) else build.const(x, dtype) for x in operands]
            test = build.op(op, *inputs)
            result = build.op("LogicalAnd", result, test) if result else test
    assert result is not None
    return result


def call_only_if(facts: Facts, call: Node, condition: Value, otherwise: Graph, stem: str) -> None:
    """Turn the call into a branch, whose other arm is a function of the same arguments."""
    piece = Piece([call])
    compiled = function_of(facts, piece, stem)
    site = replace_with_call(facts, piece, compiled, call.name)
    graph, inputs = site.graph, site.inputs
    graph.change_op(site, "If" if site.op == "StatefulPartitionedCall" else "StatelessIf")
    site.drop_attrs("f")
    site.set_attr("Tcond", "bool")
    site.set_attr("then_branch", compiled.name)
    site.set_attr("else_branch", otherwise.name)
    graph.set_inputs(site, [condition, *inputs])
