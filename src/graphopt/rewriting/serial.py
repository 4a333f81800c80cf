"""Loops whose functions run on TensorFlow's single-threaded executor."""

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.facts import Facts
from graphopt.ir import Node, Program, attrs

_EXECUTOR, _SERIAL = "_executor", "SINGLE_THREADED_EXECUTOR"
_FUNCTIONS = ("cond", "body")


def is_serial(loop: Node) -> bool:
    return any(_EXECUTOR in loop.attrs[name].func.attr for name in _FUNCTIONS)


def make_serial(loop: Node) -> None:
    for name in _FUNCTIONS:
        function = attrs.encode(loop.attr(name), "func")
        function.func.attr[_EXECUTOR].s = _SERIAL.encode()
        loop.set_attr(name, function)


def why_not_serial(facts: Facts, loop: Node) -> str | None:
    """That executor blocks on an op that waits for another thread, and may so use up the pool."""
    for node in (node for body in calls.bodies(facts.program, loop) for node in body):
        if node.op in op_kinds.V1_CONTROL_FLOW or calls.runs_function(node):
            return f"it holds a {node.op}, which would wait for another thread"
        if facts.effects.of(node) is Effect.WRITES and node.op != "Assert":
            return f"it holds a {node.op}, which has a side effect"
    return None


def serial_loops_of(program: Program) -> list[Node]:
    return [n for graph in program.graphs for n in graph.find(*op_kinds.LOOPS) if is_serial(n)]


def release(loop: Node) -> None:
    """Give it the default executor back."""
    for name in _FUNCTIONS:
        loop.set_attr(name, loop.attr(name), "func")
