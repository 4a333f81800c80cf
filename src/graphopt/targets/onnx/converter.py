"""Drives tf2onnx. These functions run in a worker."""

from functools import cache
from typing import Any, NamedTuple

from graphopt.errors import RunError
from graphopt.targets.onnx import corrections
from graphopt.tfapi.lazy import graph_pb2, tf

# From 18 on, tf2onnx no longer finds global pooling, which ONNX Runtime has fast kernels for.
OPSET = 17
# It tries out every decomposition on random data, and ONNX Runtime has an Einsum of its own.
_SKIPPED_OPTIMIZER = "einsum_optimizer"


class Task(NamedTuple):
    """A GraphDef without functions."""

    graph_def: bytes
    inputs: list[str]
    outputs: list[str]


def convert_graphs(tasks: list[Task]) -> list[bytes]:
    """A serialised GraphProto for each."""
    return [_converted(task).make_graph("").SerializeToString() for task in tasks]


def _converted(task: Task) -> Any:
    from tf2onnx import optimizer

    steps = {k: v for k, v in optimizer._get_optimizers().items() if k != _SKIPPED_OPTIMIZER}
    graph = _translated(task)
    try:
        # Catching errors one by one would copy the graph, weights and all, for every step.
        return optimizer.optimize_graph(graph, catch_errors=False, optimizers=steps)
    except Exception:
        return _translated(task)


def _translated(task: Task) -> Any:
    from tf2onnx import tfonnx

    with tf.Graph().as_default() as graph, corrections.sound_rewriters():
        tf.import_graph_def(graph_pb2.GraphDef.FromString(task.graph_def), name="")
        result = tfonnx.process_tf_graph(
            graph,
            opset=OPSET,
            input_names=task.inputs,
            output_names=task.outputs,
            custom_rewriter=[corrections.choose_ops],
        )
    result.delete_unused_nodes(result.outputs)
    _check_translated(result)
    return result


def _check_translated(graph: Any) -> None:
    """tf2onnx leaves an op that it does not know in the graph, and calls that a success."""
    import onnx

    for node in graph.get_nodes():
        is_known = (
            node.is_const()
            or node.is_graph_input()
            or node.domain
            or onnx.defs.has(node.type, OPSET)
        )
        if not is_known:
            raise RunError(f"it cannot convert {node.type} ({node.name})")
        for body in (node.get_body_graphs() or {}).values():
            _check_translated(body)


@cache
def supported_ops() -> frozenset[str]:
    """From tf2onnx's own table of handlers."""
    from tf2onnx import handler, tfonnx  # noqa: F401 (importing tfonnx fills the table)

    return frozenset(handler.tf_op.create_mapping(OPSET, None))
