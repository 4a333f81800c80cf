"""Nodes that multiply a tensor by a kernel, and where their channels lie in that kernel."""

import math
from dataclasses import dataclass

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.convolution import ConvLayout, channel_axis, group_count
from graphopt.analysis.subscripts import axis_labels
from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import behind_identities
from graphopt.rewriting import Rewriter

_TRANSPOSED = "Conv2DBackpropInput"
OPS = op_kinds.PRODUCTS | op_kinds.ALL_CONVOLUTIONS | {_TRANSPOSED}


@dataclass(frozen=True)
class Product:
    """The kernel is input 1."""

    node: Node
    shape: tuple[int, ...]
    """Of the kernel."""
    out_axes: tuple[int, ...]
    """The kernel's axes that make up the output's channel axis."""
    in_axis: int | None
    """The kernel's axis that meets the last axis of input 0, where an affine map can enter."""
    channels_last: bool = True

    @property
    def kernel(self) -> Value:
        return self.node.inputs[1]

    @property
    def channels(self) -> int:
        return math.prod(self.shape[axis] for axis in self.out_axes)

    @property
    def reads_padding(self) -> bool:
        if self.node.op == "Conv3D":
            return bool(self.node.attr("padding") != "VALID")
        if self.node.op not in op_kinds.CONVOLUTIONS:
            return False
        layout = ConvLayout.of(self.node)
        return any(layout.pads(axis, self.shape[axis]) != (0, 0) for axis in (0, 1))

    def array(self, rw: Rewriter, max_bytes: int) -> np.ndarray:
        size = types.byte_count(self.shape, self.kernel.dtype)
        rw.require(size <= max_bytes, "the kernel is larger than max_bytes")
        return rw.fixed_weight(self.kernel).astype(np.float64)

    def over_outputs(self, vector: np.ndarray) -> np.ndarray:
        """A value for each output channel, shaped to broadcast against the kernel."""
        return vector.reshape([s if a in self.out_axes else 1 for a, s in enumerate(self.shape)])

    def over_inputs(self, vector: np.ndarray) -> np.ndarray:
        """A value for each input channel, shaped to broadcast against the kernel."""
        groups = vector.size // self.shape[self.in_axis or 0]
        if groups > 1:
            return np.repeat(vector.reshape(groups, -1).T, self.channels // groups, axis=1)
        return vector.reshape([s if a == self.in_axis else 1 for a, s in enumerate(self.shape)])

    def response(self, kernel: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """The output for an input that holds `vector` at every position."""
        summed = tuple(axis for axis in range(kernel.ndim) if axis not in self.out_axes)
        return np.asarray((kernel * self.over_inputs(vector)).sum(summed)).ravel()


def fuses_wrongly(rw: Rewriter, value: Value) -> bool:
    """Grappler fuses a grouped Conv2D with a BiasAdd into a kernel that then refuses to run."""
    conv = behind_identities(value).node
    is_fused = conv.op == "Conv2D" and channel_axis(conv) == -1
    return is_fused and group_count(conv, *map(rw.shape, conv.inputs)) != 1


def add_bias(rw: Rewriter, value: Value, bias: Value, channels_last: bool = True) -> Value:
    if fuses_wrongly(rw, value):
        return rw.op("AddV2", value, bias)
    return rw.op("BiasAdd", value, bias, **({} if channels_last else {"data_format": "NCHW"}))


def product_of(rw: Rewriter, node: Node) -> Product | None:
    if node.op not in OPS or len(node.inputs) < 2 or node.output().dtype not in types.FLOATS:
        return None
    known = rw.shape(node.inputs[1])
    if not known or None in known or 0 in known or node.inputs[1].dtype != node.output().dtype:
        return None
    shape = tuple(size or 0 for size in known)
    if node.op == "Einsum":
        return _einsum(rw, node, shape)
    if node.op in op_kinds.MATMULS:
        flips_x, flips_kernel = map(node.attr, op_kinds.transpose_flags(node.op))
        in_axis = None if flips_x else int(flips_kernel)
        return Product(node, shape, (1 - flips_kernel,), in_axis) if len(shape) == 2 else None
    channels_last = node.attr("data_format").endswith("C")
    last = len(shape) - 1
    if node.op == _TRANSPOSED:
        is_plain = group_count(node, rw.shape(node.output()), shape) == 1
        return Product(node, shape, (2,), None, channels_last) if is_plain else None
    out_axes = (2, 3) if node.op == op_kinds.DEPTHWISE else (last,)
    return Product(node, shape, out_axes, last - 1 if channels_last else None, channels_last)


def _einsum(rw: Rewriter, node: Node, shape: tuple[int, ...]) -> Product | None:
    (x, kernel), result = axis_labels(node, [*map(rw.fact, node.inputs)]) or (("", ""), "")
    if not kernel.isalpha() or len(set(kernel)) < len(kernel) or not x:
        return None
    if len(result) < 2 or result[-1] not in kernel or result[-1] in x:
        return None
    is_dense = len(kernel) == 2 and x[-1] in kernel and x[-1] not in result + x[:-1]
    is_dense = is_dense and all(label in result for label in x[:-1])
    in_axis = kernel.index(x[-1]) if is_dense else None
    return Product(node, shape, (kernel.index(result[-1]),), in_axis)
