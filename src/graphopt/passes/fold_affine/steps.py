"""Nodes that compute `x * scale + shift` from one tensor and fixed weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.op_kinds import BATCH_NORMS
from graphopt.ir import Node, Value, types
from graphopt.rewriting import Rewriter

_ADDITIONS = op_kinds.ops("Add AddV2 BiasAdd Sub")
OPS = BATCH_NORMS | _ADDITIONS | op_kinds.ops("Mul RealDiv")


@dataclass(frozen=True)
class AffineStep:
    node: Node
    slot: int
    """The input that is not a weight."""
    axis: int | None
    """The one axis along which the weights vary, counted from the end. None for a scalar."""
    size: int

    @property
    def source(self) -> Value:
        return self.node.inputs[self.slot]

    @property
    def scales(self) -> bool:
        return self.node.op not in _ADDITIONS or (self.node.op == "Sub" and self.slot == 1)

    @property
    def shifts(self) -> bool:
        return self.node.op in _ADDITIONS | BATCH_NORMS


def step_of(rw: Rewriter, node: Node) -> AffineStep | None:
    """Decided from the structure alone, without reading a weight."""
    if node.op not in OPS or node.output().dtype not in types.FLOATS:
        return None
    inputs = node.inputs
    slots = [slot for slot, value in enumerate(inputs) if not rw.is_weight(value)]
    if len(slots) != 1 or (slots[0] and node.op in BATCH_NORMS | {"BiasAdd", "RealDiv"}):
        return None
    slot = slots[0]
    shape, operand = rw.shape(inputs[slot]), rw.shape(inputs[1 - slot])
    if operand is None or None in operand or node.attr("is_training"):
        return None
    varying = {axis - len(operand): size or 0 for axis, size in enumerate(operand) if size != 1}
    if len(varying) > 1 or (operand and (shape is None or len(operand) > len(shape))):
        return None
    # These do not broadcast: they check the number of channels, even if that is one.
    is_strict = node.op in BATCH_NORMS | {"BiasAdd"}
    if not varying and not is_strict:
        return AffineStep(node, slot, None, 1)
    ((axis, size),) = varying.items() or [(-1, 1)]
    if node.attr("data_format", "NHWC").startswith("NC"):
        axis = 1 - len(shape or ())
    # An operand that broadcasts the tensor does more than scale it.
    if not shape or not size or shape[axis] != size:
        return None
    return AffineStep(node, slot, axis if varying else None, size)


def composed(rw: Rewriter, steps: Sequence[AffineStep], size: int) -> tuple[np.ndarray, np.ndarray]:
    """The float64 scale and shift of the steps in order, each repeated to `size` elements."""
    scale, shift = np.ones(size), np.zeros(size)
    with np.errstate(all="ignore"):
        for step in steps:
            factor, addend = (np.resize(part, size) for part in _coefficients(rw, step))
            scale, shift = scale * factor, shift * factor + addend
    return scale, shift


def _coefficients(rw: Rewriter, step: AffineStep) -> tuple[np.ndarray | float, np.ndarray | float]:
    node = step.node
    operands = [
        rw.fixed_weight(value).astype(np.float64).ravel()
        for slot, value in enumerate(node.inputs)
        if slot != step.slot
    ]
    if node.op in BATCH_NORMS:
        gamma, beta, mean, variance = operands
        rw.require(mean.size == variance.size == gamma.size, "the batch norm has no statistics")
        scale = gamma / np.sqrt(variance + node.attr("epsilon"))
        return scale, beta - mean * scale
    (operand,) = operands
    if node.op == "Sub":
        return (-1.0, operand) if step.slot else (1.0, -operand)
    if node.op in _ADDITIONS:
        return 1.0, operand
    return (operand if node.op == "Mul" else 1 / operand), 0.0


def finite_const(rw: Rewriter, array: np.ndarray, like: Value) -> Value:
    with np.errstate(all="ignore"):
        rounded = array.astype(types.numpy_dtype(like.dtype or "float32"))
    rw.require(np.isfinite(rounded).all(), "the folded weights would not be finite")
    return rw.const(rounded)
