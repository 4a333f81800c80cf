"""Adds variables to a While loop and removes them. Do so within `own_functions`."""

import contextlib
from collections.abc import Iterator

from graphopt.analysis import calls
from graphopt.analysis.loops import LOWERING
from graphopt.ir import CONTROL_RESULT, Graph, Node, Program, Shape, Value, interface
from graphopt.ir.traversal import ancestors, reachable
from graphopt.rewriting import cleanup
from graphopt.rewriting.context import PassContext
from graphopt.rewriting.specialising import own_copy, retarget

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
    count = len(context.report.applied_sites)
    yield
    if copies and count == len(context.report.applied_sites):
        for function, copy in copies.items():
            retarget(loop, copy, function)
            del program.functions[copy.name]


def add_invariant(loop: Node, condition: Graph, body: Graph, value: Value, shape: Shape) -> Value:
    """Pass a value from in front of the loop to its body, and return it as the body sees it."""
    dtype, index = value.dtype or "invalid", len(body.arguments)
    interface.add_argument(condition, f"hoisted_{index}", dtype, shape)
    inside = interface.add_argument(body, f"hoisted_{index}", dtype, shape).output()
    interface.add_result(body, f"hoisted_{index}", inside)
    interface.add_operand(loop, value, shape)
    return inside


def arguments_behind(function: Graph, results: list[Node]) -> list[int]:
    live = ancestors([*results, *function.find(CONTROL_RESULT)])
    return [index for index, argument in enumerate(function.arguments) if argument in live]


def unneeded_variables(loop: Node, condition: Graph, body: Graph) -> set[int]:
    """Those on which neither the condition nor an output that is read depends."""
    read = [port for port, _, _ in loop.graph.data_edges(loop)]
    needed = reachable(
        [*read, *arguments_behind(condition, condition.results)],
        lambda index: arguments_behind(body, [body.results[index]]),
    )
    return set(range(len(loop.inputs))) - needed.keys() if read else set()


def stop_lowering(context: PassContext, loop: Node) -> None:
    """The plain While kernel would compute the variables that a lowered loop leaves out."""
    functions = calls.bodies(context.program, loop)
    gone = unneeded_variables(loop, *functions) - set(range(_RESERVED))
    runs_whole = loop.graph.control_outputs(loop) or loop.name in loop.graph.pinned
    if gone and loop.attr(LOWERING) and not runs_whole:
        interface.remove_loop_variables(context.program, loop, gone)
        for function in functions:
            cleanup.drop_dead_nodes(context, function)
    loop.drop_attrs(LOWERING)


def drop_unused_invariants(program: Program, loop: Node, first: int = _RESERVED) -> list[Value]:
    """Remove the variables that are only handed on. Returns what the loop no longer reads."""
    graph, inputs, (condition, body) = loop.graph, loop.inputs, calls.bodies(program, loop)
    unused = {
        index
        for index in range(first, len(inputs))
        if not condition.successor_count(condition.arguments[index])
        and not loop.output(index).readers
        and body.successors(body.arguments[index]) == [body.results[index]]
    }
    if not unused or loop.name in graph.pinned:
        return []
    interface.remove_loop_variables(program, loop, unused)
    return [inputs[index] for index in sorted(unused)]
