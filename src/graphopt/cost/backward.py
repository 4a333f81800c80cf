"""Adds the ops of the backward pass, in the way of TensorFlow's gradient functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.cost.formulas import work_of
from graphopt.cost.formulas.products import einsum_axes
from graphopt.cost.ops import FlatOp, FlatWorkload, Origin, Tensor
from graphopt.ir import types

_STOPS = op_kinds.ops("StopGradient ZerosLike OnesLike Floor Ceil Round Rint Sign")
_ONE_KERNEL = op_kinds.ops("Relu Relu6 LeakyRelu Elu Selu Sigmoid Tanh Sqrt Rsqrt Softsign")
_POOLS = op_kinds.ops("MaxPool AvgPool MaxPool3D AvgPool3D")


def with_backward(workload: FlatWorkload) -> FlatWorkload:
    """Differentiates the outputs by the variables; by the inputs, if there are no variables."""
    variables = [
        op.output
        for op in workload.ops
        if op.type in op_kinds.VARIABLES and op.output.dtype in types.FLOATS
    ]
    sources = variables or [t for op in workload.ops for t in op.inputs if t.producer is None]
    looped = [before for before, _ in workload.carried]
    varies = {tensor for tensor in (*sources, *looped) if tensor.dtype in types.FLOATS}
    for op in workload.ops:
        if op.type not in _STOPS and not varies.isdisjoint(op.inputs):
            varies.update(t for t in op.outputs if t.dtype in types.FLOATS)
    builder = _Builder()
    pending: dict[Tensor, list[Tensor]] = {}
    ends = [tensor for tensor in workload.outputs if tensor in varies]
    for tensor in [*ends, *(after for _, after in workload.carried if ends and after in varies)]:
        pending[tensor] = [Tensor(tensor.shape, tensor.dtype, producer=tensor.producer)]
    totals: dict[Tensor, Tensor] = {}
    for op in reversed(workload.ops):
        builder.forward = op
        arrived = {t: builder.total(pending.pop(t)) for t in op.outputs if t in pending}
        totals.update(arrived)
        shared: dict[str, Tensor] = {}
        for slot, tensor in enumerate(op.inputs if arrived else ()):
            if tensor in varies:
                gradient = _gradient(builder, op, slot, list(arrived.values()), shared)
                if (
                    tensor.producer
                    and tensor.producer.repeats < op.repeats
                    and not op.output.is_handle
                ):
                    is_accumulated = tensor.origin is Origin.WEIGHT
                    gradient = builder.total([gradient] * (1 + is_accumulated))
                pending.setdefault(tensor, []).append(gradient)
    results = [
        totals[t] if t in totals else pending[t][0] for t in sources if t in totals or t in pending
    ]
    notes = [] if results else ["No output has a gradient, so there is no backward pass."]
    if results and not variables:
        notes.append("The model has no variables, so the gradients are those of its inputs.")
    return replace(
        workload,
        ops=[*workload.ops, *builder.ops],
        outputs=[*workload.outputs, *results],
        assumptions=[*workload.assumptions, *notes],
    )


class _Builder:
    forward: FlatOp

    def __init__(self) -> None:
        self.ops: list[FlatOp] = []

    def add(self, kind: str, like: Tensor, *inputs: Tensor, **attrs: Any) -> Tensor:
        """An op whose output is shaped `like`. It inherits the forward op's attributes."""
        forward = self.forward
        op = FlatOp(f"{forward.name}/gradient/{kind}", kind, list(inputs), [], forward.node, attrs)
        op.repeats, op.loop, op.is_backward = forward.repeats, forward.loop, True
        op.cluster = forward.cluster and f"{forward.cluster}/gradient"
        op.outputs = [Tensor(like.shape, like.dtype, producer=op, is_guessed=like.is_guessed)]
        if kind == "Reshape":
            op.output.view_of, op.output.is_handle = inputs[0].buffer, like.is_handle
        self.ops.append(op)
        return op.output

    def total(self, parts: list[Tensor]) -> Tensor:
        if len(parts) == 1 or parts[0].is_handle:
            return parts[0]
        return self.add("AddN", max(parts, key=lambda part: part.elements), *parts)

    def unbroadcast(self, gradient: Tensor, like: Tensor) -> Tensor:
        if gradient.elements == like.elements:
            return gradient
        padded = (1,) * (len(gradient.shape) - len(like.shape)) + like.shape
        axes = [axis for axis, size in enumerate(padded) if size == 1]
        return self.add("Sum", like, gradient, _integers(axes))


def _integers(values: list[int]) -> Tensor:
    return Tensor((len(values),), "int32", Origin.CONSTANT, value=np.array(values, np.int32))


def _gradient(
    builder: _Builder, op: FlatOp, slot: int, arrived: list[Tensor], shared: dict[str, Tensor]
) -> Tensor:
    """`shared` holds what one kernel computes for several of the op's inputs."""
    work, source, upstream = work_of(op), op.inputs[slot], arrived[0]
    if work is None or work.family == "bookkeeping":
        return builder.add("Reshape", source, upstream)
    if "BatchNorm" in op.type:
        if "all" not in shared:
            x, scale = op.inputs[:2]
            shared["all"] = builder.add("FusedBatchNormGradV3", x, upstream, x, scale)
        return builder.add("Reshape", source, shared["all"])
    if work.macs:
        return _contraction(builder, op, slot, upstream)
    rule = _BY_FAMILY.get(work.family, _moved)
    return rule(builder, op, source, arrived)


def _contraction(builder: _Builder, op: FlatOp, slot: int, upstream: Tensor) -> Tensor:
    source = op.inputs[slot]
    sizes = _integers(list(source.shape))
    if op.type in op_kinds.ALL_CONVOLUTIONS:
        images, weights = op.inputs
        version = "V2" if op.type == "Conv3D" else ""
        if slot == 0:
            return builder.add(f"{op.type}BackpropInput{version}", source, sizes, weights, upstream)
        return builder.add(f"{op.type}BackpropFilter{version}", source, images, sizes, upstream)
    if op.type.endswith(("BackpropInput", "BackpropInputV2")):
        plain = op.type.partition("Backprop")[0]
        if slot == 2:
            return builder.add(plain, source, upstream, op.inputs[1])
        return builder.add(
            op.type.replace("Input", "Filter"), source, upstream, sizes, op.inputs[2]
        )
    if op.type == "Einsum":
        operands, result = einsum_axes(op)
        equation = f"{result},{operands[1 - slot]}->{operands[slot]}"
        return builder.add("Einsum", source, upstream, op.inputs[1 - slot], equation=equation)
    if op.type not in op_kinds.MATMULS:
        again = builder.add(op.type, op.output, *op.inputs)  # About as much work as the op itself.
        return builder.add("Reshape", source, again)
    flags = op_kinds.transpose_flags(op.type)
    flipped, other = [bool(op.attr(flag)) for flag in flags], op.inputs[1 - slot]
    full = Tensor((*upstream.shape[:-2], *source.shape[-2:]), source.dtype)
    if flipped[slot] == (slot == 1):
        operands_, chosen = (upstream, other), (flipped[slot], flipped[1 - slot] == (slot == 1))
    else:
        operands_, chosen = (other, upstream), (flipped[1 - slot] == (slot == 0), flipped[slot])
    product = builder.add(op.type, full, *operands_, **dict(zip(flags, chosen, strict=True)))
    return builder.unbroadcast(product, source)


def _elementwise(builder: _Builder, op: FlatOp, source: Tensor, arrived: list[Tensor]) -> Tensor:
    upstream, result = arrived[0], op.output
    others = [tensor for tensor in op.inputs if tensor is not source]
    if op.type.startswith("BiasAdd") and source is op.inputs[1]:
        return builder.add("BiasAddGrad", source, upstream)
    if op.type in ("Add", "AddV2", "AddN", "Sub", "BiasAdd", "BiasAddV1"):
        gradient = upstream
        if op.type == "Sub" and source is op.inputs[1]:
            gradient = builder.add("Neg", result, upstream)
    elif op.type in ("Neg", "Cast"):
        gradient = builder.add(op.type, source, upstream)
    elif op.type in _ONE_KERNEL:
        gradient = builder.add(f"{op.type}Grad", result, upstream, result)
    elif op.type in ("Mul", "RealDiv", "Div", "Exp"):
        gradient = builder.add("Mul", result, upstream, others[0] if others else result)
    elif op.type in ("Erf", "Erfc"):
        slope = builder.add(
            "Exp", result, builder.add("Neg", result, builder.add("Square", result, source))
        )
        gradient = builder.add("Mul", result, builder.add("Neg", result, upstream), slope)
    else:
        gradient = builder.add("Mul", result, upstream, builder.add("Neg", result, source))
    return builder.unbroadcast(gradient, source)


def _softmax(builder: _Builder, op: FlatOp, source: Tensor, arrived: list[Tensor]) -> Tensor:
    weighted = builder.add("Mul", source, arrived[0], op.output)
    total = builder.unbroadcast(weighted, Tensor((*source.shape[:-1], 1), source.dtype))
    return builder.add("Mul", source, builder.add("Sub", source, arrived[0], total), op.output)


def _reduced(builder: _Builder, op: FlatOp, source: Tensor, arrived: list[Tensor]) -> Tensor:
    spread = builder.add("BroadcastTo", source, arrived[0])
    return spread if op.type == "Sum" else builder.add("Neg", source, spread)


def _pooled(builder: _Builder, op: FlatOp, source: Tensor, arrived: list[Tensor]) -> Tensor:
    if op.type not in _POOLS:
        return _moved(builder, op, source, arrived)
    before = [source, op.output] if "Max" in op.type else [_integers(list(source.shape))]
    return builder.add(f"{op.type}Grad", source, *before, arrived[0])


def _moved(builder: _Builder, op: FlatOp, source: Tensor, arrived: list[Tensor]) -> Tensor:
    upstream = arrived[0]
    if op.type == "Transpose":
        order = np.argsort(op.inputs[1].integers or [0]).tolist()
        return builder.add("Transpose", source, upstream, _integers(order))
    if "Gather" in op.type:
        return builder.add("Reshape", upstream, upstream)  # It stays sparse.
    if len(op.outputs) > 1:
        return builder.add("ConcatV2", source, *arrived)
    if op.type in ("Tile", "BroadcastTo"):
        return builder.add("Sum", source, upstream, _integers([0]))
    return builder.add("Slice" if source.elements <= upstream.elements else "Pad", source, upstream)


_BY_FAMILY: dict[str, Callable[[_Builder, FlatOp, Tensor, list[Tensor]], Tensor]] = {
    "elementwise": _elementwise,
    "function": _elementwise,
    "softmax": _softmax,
    "reduce": _reduced,
    "pool": _pooled,
}
