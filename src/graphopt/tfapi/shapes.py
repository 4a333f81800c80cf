"""TensorFlow's shape function for one op."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.tfapi.lazy import Proto, eager_context, tf

_Shape = tuple[int | None, ...] | None
_OPS_PER_GRAPH = 500


class Operand(NamedTuple):
    dtype: str
    shape: _Shape
    value: np.ndarray | tuple[int | None, ...] | None
    """The whole value, or the known elements of a vector."""


class ShapeFunctions:
    def __init__(self) -> None:
        self._scratch: Any = None
        self._used = 0

    def infer(
        self, op: str, operands: Sequence[Operand], attrs: Mapping[str, Proto], dtypes: list[str]
    ) -> list[_Shape] | None:
        """None when TensorFlow rejects the op."""
        if self._used % _OPS_PER_GRAPH == 0:
            self._scratch = tf.Graph()
        self._used += 1
        try:
            with eager_context.graph_mode(), self._scratch.as_default():
                inputs = [_tensor(operand) for operand in operands]
                output_types = [tf.as_dtype(dtype) for dtype in dtypes]
                made = self._scratch._create_op_internal(op, inputs, output_types, attrs=attrs)
                shapes = [output.shape for output in made.outputs]
        except (tf.errors.OpError, TypeError, ValueError, RuntimeError, OverflowError):
            return None
        return [None if shape.rank is None else tuple(shape.as_list()) for shape in shapes]


def _tensor(operand: Operand) -> Any:
    dtype, shape, value = operand
    if isinstance(value, np.ndarray):
        return tf.constant(value, dtype)
    if value is None:
        return tf.raw_ops.Placeholder(dtype=dtype, shape=shape)
    elements = [Operand(dtype, (), None if item is None else np.array(item)) for item in value]
    return tf.raw_ops.Pack(values=[_tensor(element) for element in elements])
