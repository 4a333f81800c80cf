"""Runs one TensorFlow kernel on arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphopt.tfapi.lazy import LazyModule, eager_context, tf

_execute = LazyModule("tensorflow.python.eager.execute")


def run_kernel(
    op: str, inputs: Sequence[Any], attrs: Mapping[str, Any], output_count: int
) -> list[np.ndarray] | None:
    """The outputs of `op` on the CPU, or None when it has no kernel or rejects the inputs."""
    flat_attrs = tuple(item for pair in attrs.items() for item in pair)
    try:
        with eager_context.eager_mode(), tf.device("CPU:0"):
            tensors = [tf.constant(array) for array in inputs]
            outputs = _execute.execute(
                op.encode(), output_count, tensors, flat_attrs, eager_context.context()
            )
            return [np.asarray(output.numpy()) for output in outputs]
    except (tf.errors.OpError, TypeError, ValueError):
        return None
