"""A mirror of Grappler's OpLevelCostEstimator, mistakes included."""

from collections.abc import Callable
from typing import NamedTuple

from graphopt.analysis import op_kinds
from graphopt.cost.device import Device
from graphopt.cost.formulas import work_of
from graphopt.cost.ops import FlatOp, Tensor
from graphopt.cost.roofline import Time

# Eigen's cost of each function, as the wheel is compiled.
PER_ELEMENT = op_kinds.by_op(
    {
        1: "Add AddV2 ApproximateEqual BiasAdd Cast Equal Erf Erfc Greater GreaterEqual Less "
        "LessEqual Lgamma LogicalAnd LogicalNot LogicalOr Max Maximum Min Minimum Mul Neg NotEqual "
        "Prod Relu Relu6 ReluGrad Rint Select SelectV2 Square Sub Sum Ceil Floor Round All",
        2: "SquaredDifference",
        3: "Sign",
        4: "Inv Reciprocal",
        5: "Acos Asin Atan Cos Rsqrt Sin Tan",
        8: "Sqrt FloorMod Mod TruncateMod",
        14: "Div FloorDiv RealDiv TruncateDiv",
        19: "Atan2",
        34: "Exp Expm1",
        36: "Tanh",
        40: "Sigmoid",
        50: "Log Log1p",
    }
)
FREE = op_kinds.ops(
    "Const Variable VariableV2 VarHandleOp ReadVariableOp Placeholder Identity IdentityN "
    "RefIdentity StopGradient PreventGradient Reshape Switch Merge Enter Exit NextIteration Rank "
    "Shape ShapeN Size NoOp GuaranteeConst"
)
"""Grappler charges these a nanosecond at most."""
NOT_MIRRORED = op_kinds.ops(
    "MaxPoolGrad AvgPoolGrad FusedBatchNormGrad ResizeBilinear CropAndResize SparseMatMul "
    "SparseTensorDenseMatMul XlaEinsum AssignVariableOp AssignAddVariableOp AssignSubVariableOp "
    "ScatterAdd ScatterDiv ScatterMax ScatterMin ScatterMul ScatterSub ScatterUpdate Dequantize "
    "QuantizeV2 QuantizeAndDequantizeV2 QuantizeAndDequantizeV4 QuantizedAdd QuantizedBiasAdd "
    "QuantizedMatMul QuantizedMul InvGrad"
)
"""Grappler has formulas for these too. Here they cost their bytes, and are listed as uncounted."""


class Count(NamedTuple):
    operations: int
    bytes: int


RULES: dict[str, Callable[[FlatOp, int], Count]] = {}
_counts = op_kinds.filing_in(RULES)


def count(op: FlatOp) -> Count:
    """For one run: Grappler does not know that a loop repeats."""
    if op.type in FREE:
        return Count(0, 0)
    moved = sum(map(_bytes, (*op.inputs, *op.outputs)))
    if op.type in PER_ELEMENT:
        elements = max(tensor.elements for tensor in (*op.inputs, *op.outputs))
        return Count(elements * PER_ELEMENT[op.type], moved)
    try:
        return RULES[op.type](op, moved) if op.type in RULES else Count(0, moved)
    except (ValueError, IndexError, TypeError, ZeroDivisionError):
        return Count(0, moved)


def time(counted: Count, device: Device) -> Time:
    compute = counted.operations / device.grappler_ops
    memory = counted.bytes / device.grappler_bandwidth
    return Time(compute + memory or 1e-9, "compute" if compute > memory else "memory")


def _bytes(tensor: Tensor) -> int:
    return 0 if tensor.is_handle or tensor.dtype == "string" else tensor.bytes


def _geometry(op: FlatOp, images: tuple[int, ...], window: tuple[int, ...]) -> tuple[int, int]:
    """Output pixels and input channels. It ignores dilation, and takes EXPLICIT for SAME."""
    channels_first = op.attr("data_format") == "NCHW"
    axes = (2, 3) if channels_first else (1, 2)
    pixels = images[0]
    for axis, taps in zip(axes, window, strict=True):
        stride = op.attr("strides")[axis]
        reach = taps if op.attr("padding") == "VALID" else 1
        pixels *= (images[axis] - reach + stride) // stride
    return pixels, images[1 if channels_first else 3]


@_counts(
    op + kind for op in op_kinds.CONVOLUTIONS for kind in ("", "BackpropInput", "BackpropFilter")
)
def _convolution(op: FlatOp, moved: int) -> Count:
    images = op.output if op.type.endswith("Input") else op.inputs[0]
    weights = op.output if op.type.endswith("Filter") else op.inputs[1]
    height, width, depth, filters = weights.shape
    pixels, channels = _geometry(op, images.shape, (height, width))
    # A filter of depth 1 is taken for one whose depth is unknown.
    depth = channels if depth == 1 or op.type.startswith("Depthwise") else depth
    return Count(2 * pixels * height * width * depth * filters, moved)


@_counts("MatMul BatchMatMul BatchMatMulV2 AddN")
def _exact(op: FlatOp, moved: int) -> Count:
    """Where Grappler counts as the cost model's own formula does."""
    work = work_of(op)
    return Count(work.flops if work else 0, moved)


@_counts("Einsum")
def _einsum(op: FlatOp, moved: int) -> Count:
    left, _, result = op.attr("equation").partition("->")
    terms = [*left.split(","), result]
    if len(op.inputs) != 2 or "..." in left or any(len(set(t)) < len(t) for t in terms):
        return Count(0, moved)
    is_summed_alone = any("".join(terms).count(letter) == 1 for letter in left.replace(",", ""))
    return Count(0, moved) if is_summed_alone else _exact(op, moved)


@_counts("MaxPool AvgPool")
def _pool(op: FlatOp, moved: int) -> Count:
    images, channels_first = op.inputs[0], op.attr("data_format") == "NCHW"
    rows = 2 if channels_first else 1
    height, width = op.attr("ksize")[rows : rows + 2]
    pixels, channels = _geometry(op, images.shape, (height, width))
    taps = height * width
    each = taps if op.type == "AvgPool" else max(taps - 1, 1)
    if height < op.attr("strides")[rows]:
        # The rows that no window touches are not read.
        read_rows = height * op.output.shape[rows]
        moved += images.bytes // images.shape[rows] * read_rows - images.bytes
    return Count(pixels * channels * each, moved)


@_counts("FusedBatchNorm")
def _batch_norm(op: FlatOp, _: int) -> Count:
    images, scale = op.inputs[:2]
    if op.attr("is_training"):
        operations = 4 * images.elements + scale.elements * (6 + PER_ELEMENT["Rsqrt"])
        return Count(operations, 3 * images.bytes + 6 * scale.bytes)
    return Count(2 * images.elements, 2 * images.bytes + 4 * scale.bytes)


@_counts("Softmax")
def _softmax(op: FlatOp, moved: int) -> Count:
    logits = op.inputs[0]
    operations = (PER_ELEMENT["Exp"] + 2) * logits.elements
    return Count(operations + PER_ELEMENT["Reciprocal"] * logits.shape[0], moved)


@_counts("Gather GatherV2 Slice StridedSlice")
def _gather_or_slice(op: FlatOp, _: int) -> Count:
    indices = op.inputs[1 : {"Slice": 3, "StridedSlice": 4}.get(op.type, 2)]
    return Count(op.output.elements, 2 * op.output.bytes + sum(t.elements for t in indices))
