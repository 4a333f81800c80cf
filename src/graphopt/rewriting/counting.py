"""Builds a loop that runs a given number of times."""

from collections.abc import Callable, Sequence

from graphopt.ir import Graph, Value
from graphopt.ir.interface import add_argument, add_result
from graphopt.rewriting.building import Builder
from graphopt.rewriting.rewriter import Rewriter

Step = Callable[[Builder, Value, list[Value]], Sequence[Value]]
"""From the step's number and the variables, to their next values."""


def counted_loop(
    rw: Rewriter, stem: str, count: Value, first: Sequence[Value], step: Step
) -> list[Value]:
    """The variables' last values. Each keeps its shape."""
    variables = [rw.const(0), count, *first]

    def function(role: str) -> tuple[Graph, list[Value]]:
        graph = rw.context.program.new_function(f"{stem}_{role}")
        return graph, [
            add_argument(graph, f"variable_{index}", value.dtype or "", rw.shape(value)).output()
            for index, value in enumerate(variables)
        ]

    condition, (number, limit, *_) = function("condition")
    add_result(condition, "going", Builder(number.node).op("Less", number, limit))
    body, (number, limit, *arguments) = function("body")
    build = Builder(number.node)
    for result in (build.op("AddV2", number, 1), limit, *step(build, number, arguments)):
        add_result(body, "next", Builder(result.node).op("Identity", result))
    shapes = [rw.shape(value) for value in variables]
    loop = rw.node(
        "StatelessWhile", variables, cond=condition.name, body=body.name, output_shapes=shapes
    )
    return loop.outputs[2:]
