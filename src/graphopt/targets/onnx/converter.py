"""Drives tf2onnx. These functions run in a worker."""

import contextlib
import inspect
import traceback
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from graphopt.errors import RunError, summarise
from graphopt.targets.onnx import corrections
from graphopt.tfapi.lazy import graph_pb2, tf

# From 18 on, tf2onnx no longer finds global pooling, which ONNX Runtime has fast kernels for.
OPSET = 17
OPSETS = range(11, 19)
"""Those that tf2onnx writes, from the first with tensors for the bounds of a Clip or a Pad."""
# It tries out every decomposition on random data, and ONNX Runtime has an Einsum of its own.
_SKIPPED_OPTIMIZER = "einsum_optimizer"


class Task(NamedTuple):
    """A GraphDef without functions."""

    graph_def: bytes
    inputs: list[str]
    outputs: list[str]


def convert_graphs(tasks: list[Task], opset: int) -> list[bytes]:
    """A serialised GraphProto for each."""
    return [_converted(task, opset).make_graph("").SerializeToString() for task in tasks]


def _converted(task: Task, opset: int) -> Any:
    from tf2onnx import optimizer

    steps = {k: v for k, v in optimizer._get_optimizers().items() if k != _SKIPPED_OPTIMIZER}
    graph = _translated(task, opset)
    try:
        # Catching errors one by one would copy the graph, weights and all, for every step.
        return optimizer.optimize_graph(graph, catch_errors=False, optimizers=steps)
    except Exception:
        return _translated(task, opset)


def _translated(task: Task, opset: int) -> Any:
    from tf2onnx import tfonnx

    with tf.Graph().as_default() as graph, corrections.sound_rewriters(), _naming_the_node():
        tf.import_graph_def(graph_pb2.GraphDef.FromString(task.graph_def), name="")
        result = tfonnx.process_tf_graph(
            graph,
            opset=opset,
            input_names=task.inputs,
            output_names=task.outputs,
            custom_rewriter=[corrections.choose_ops],
        )
    corrections.set_groups(graph, result)
    result.delete_unused_nodes(result.outputs)
    _check_translated(result)
    return result


@contextlib.contextmanager
def _naming_the_node() -> Iterator[None]:
    """tf2onnx's errors rarely do, but its handlers are given the node."""
    try:
        yield
    except Exception as error:
        frames = (inspect.getargvalues(each) for each, _ in traceback.walk_tb(error.__traceback__))
        node = next((frame.locals["node"] for frame in frames if "node" in frame.args), None)
        if node is None:
            raise
        raise RunError(f"it cannot convert {node.name}: {summarise(error)}") from error


def _check_translated(graph: Any) -> None:
    """tf2onnx leaves an op that it does not know in the graph, and calls that a success."""
    import onnx

    for node in graph.get_nodes():
        is_known = (
            node.is_const()
            or node.is_graph_input()
            or node.domain
            or onnx.defs.has(node.type, graph.opset)
        )
        if not is_known:
            raise RunError(f"it cannot convert {node.type} ({node.name})")
        for body in (node.get_body_graphs() or {}).values():
            _check_translated(body)


@cache
def supported_ops(opset: int) -> frozenset[str]:
    """From tf2onnx's own table of handlers."""
    from tf2onnx import handler, tfonnx  # noqa: F401 (importing tfonnx fills the table)

    return frozenset(handler.tf_op.create_mapping(opset, None))
