"""Sizes at which an image is smaller than a kernel."""

from collections.abc import Iterable, Mapping

from graphopt.analysis.fact import Fact
from graphopt.analysis.facts import Facts, Scope
from graphopt.ir import Node, Program
from graphopt.ir.types import element_count


def has_empty_window(
    program: Program, shapes: Mapping[str, tuple[int, ...]], nodes: Iterable[Node]
) -> bool:
    """Whether some convolution or pooling has no output, given these shapes by tensor name.

    TensorFlow then raises an error, returns an empty tensor or, with oneDNN, makes up a size.
    `nodes` are those of the main graph that run.
    """
    facts, run = Facts(program, {name: Fact(s) for name, s in shapes.items()}), set(nodes)
    return any(
        _is_empty_window(scope, node)
        for scope in facts.scopes_of(run)
        for node in (scope.graph if scope.graph.is_function else run)
    )


def _is_empty_window(scope: Scope, node: Node) -> bool:
    if not ("Conv" in node.op or "Pool" in node.op) or not node.inputs or not node.outputs:
        return False
    count = element_count(scope.shape(node.output()))
    # Inference fails on a negative size, and leaves it unknown.
    return element_count(scope.shape(node.inputs[0])) is not None if count is None else not count
