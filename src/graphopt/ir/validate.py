"""Structural checks, run on what is read and on what a pass leaves."""

from graphopt.errors import InputError
from graphopt.ir.graph import Graph
from graphopt.ir.node import RESULT, Node
from graphopt.ir.traversal import forward_predecessors, topological_order

_NEXT_STEP = "Export the model again, or repair the graph."


def validate(graph: Graph) -> None:
    """Raise InputError for a cycle outside a loop, or an input that does not exist."""
    where = f" in function {graph.name}" if graph.is_function else ""
    placed: set[Node] = set()
    for node in topological_order(graph):
        for before in forward_predecessors(node):
            if before not in placed:
                raise InputError(
                    f"Nodes {node.name} and {before.name}{where} lie on a cycle that is not a "
                    f"loop. {_NEXT_STEP}"
                )
        placed.add(node)
        inputs = node.inputs
        for value in inputs:
            dtypes = value.node.output_dtypes
            if dtypes is not None and value.port >= len(dtypes):
                raise InputError(
                    f"Node {node.name}{where} reads {value.name}, but {value.node.op} has "
                    f"{len(dtypes)} output(s). {_NEXT_STEP}"
                )
        expected = _input_count(node)
        if expected is not None and len(inputs) != expected:
            raise InputError(
                f"Node {node.name}{where} has {len(inputs)} input(s), but {node.op} takes "
                f"{expected}. {_NEXT_STEP}"
            )


def _input_count(node: Node) -> int | None:
    if node.op == RESULT:
        return 1
    op_def = node.op_def
    return None if op_def is None else sum(map(node.arg_count, op_def.input_arg))
