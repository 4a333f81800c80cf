"""Convolutions, their gradients, and pooling."""

import math
from dataclasses import replace

from graphopt.cost.formulas.products import product
from graphopt.cost.formulas.work import Work, formula, one_pass, traffic
from graphopt.cost.ops import FlatOp, Tensor

# oneDNN's own kernel for a depthwise filter's gradient stops here, and its fallback crawls.
_FAST_GRADIENT_WIDTH = 3


def _channels(op: FlatOp, tensor: Tensor) -> int:
    layout = op.attr("data_format") or ""
    return tensor.shape[1 if layout.startswith("NC") or layout == "CHANNELS_FIRST" else -1]


def _roles(op: FlatOp) -> tuple[str, Tensor, Tensor]:
    """The kernel's variant, the filter, and the convolution's result. A gradient op has the
    gradient of one or both in their place."""
    if "BackpropInput" in op.type:
        return "/transposed", op.inputs[1], op.inputs[2]
    if "BackpropFilter" in op.type:
        return "/filter-gradient", op.output, op.inputs[2]
    weights = op.inputs[-1 if "PadConv" in op.type else 1]
    return "/3d" if len(weights.shape) == 5 else "", weights, op.output


@formula(
    "FusedPadConv2D FusedResizeAndPadConv2D Conv3DBackpropInput Conv3DBackpropInputV2 "
    "Conv3DBackpropFilter Conv3DBackpropFilterV2"
)
def _dense(op: FlatOp) -> Work:
    variant, weights, small = _roles(op)
    *window, depth, filters = weights.shape
    pixels, taps = small.elements // filters, math.prod(window)
    macs = pixels * weights.elements
    return Work(f"conv{variant}", (pixels, depth, filters, taps), 2 * macs, traffic(op), macs)


@formula("Conv2DBackpropInput Conv2DBackpropFilter")
def _gradient(op: FlatOp) -> Work:
    return _by_groups(op, op.output if "Input" in op.type else op.inputs[0])


@formula("Conv2D Conv3D Conv QuantizedConv2D _FusedConv2D")
def _convolution(op: FlatOp) -> Work:
    work = _by_groups(op, op.inputs[0])
    pixels, depth, filters, taps = map(int, work.size)
    if work.family == "conv" and taps == 1 and set(op.attr("strides")) == {1}:
        work = product(op, pixels, depth, filters)
        return replace(work, kernel=f"{work.kernel}/conv")
    return work


def _by_groups(op: FlatOp, images: Tensor) -> Work:
    dense = _dense(op)
    pixels, depth, filters, taps = dense.size
    if images.is_guessed or _channels(op, images) // depth <= 1:
        return dense
    kernel = dense.kernel.removesuffix("/3d").replace("conv", "grouped")
    return replace(dense, kernel=kernel, size=(pixels, filters, taps, depth))


@formula(f"DepthwiseConv2dNative{kind}" for kind in ("", "BackpropInput", "BackpropFilter"))
def _depthwise(op: FlatOp) -> Work:
    variant, weights, small = _roles(op)
    height, width, channels, multiplier = weights.shape
    filters, macs = channels * multiplier, small.elements * height * width
    size = (small.elements // filters, filters, height * width)
    if variant == "/filter-gradient" and width > _FAST_GRADIENT_WIDTH:
        variant += "/wide"
    return Work(f"depthwise{variant}", size, 2 * macs, traffic(op), macs)


def expanded_gradient(op: FlatOp, work: Work) -> Work:
    """XLA has no CPU kernel for a grouped filter's gradient, and makes a larger dense one of it."""
    pixels, filters, _, depth = map(int, work.size)
    groups = _channels(op, op.inputs[0]) // depth
    if groups == filters and depth == 1:
        # It computes every pair of channels, and masks all but the diagonal.
        way, waste = "masked", (work.flops * (groups - 1), op.output.bytes * groups)
    else:
        # The groups become one more axis, and it gathers patches for every pair of them.
        way, waste = "stacked", (0, op.output.bytes // filters * pixels * groups**2)
    return replace(work, kernel=f"xla/grouped/filter-gradient/{way}", waste=waste)


@formula(
    "MaxPool MaxPoolV2 MaxPool3D MaxPoolWithArgmax AvgPool AvgPool3D QuantizedMaxPool "
    "QuantizedAvgPool MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad AvgPoolGrad AvgPool3DGrad"
)
def _pool(op: FlatOp) -> Work:
    is_gradient = "Grad" in op.type
    taps = math.prod(op.attr("ksize") or op.inputs[-2].integers or ())
    small = op.inputs[2 if "Max" in op.type else 1] if is_gradient else op.output
    variant = "gradient" if is_gradient else "max" if "Max" in op.type else "average"
    return one_pass(op, f"pool/{variant}", small, taps, _channels(op, small), taps)


@formula("Dilation2D")
def _dilation(op: FlatOp) -> Work:
    height, width, channels = op.inputs[1].shape
    return one_pass(op, "pool/max", op.output, 2 * height * width, channels, height * width)


@formula(
    "ResizeBilinear ResizeBicubic ResizeArea ResizeNearestNeighbor CropAndResize ScaleAndTranslate "
    "ImageProjectiveTransformV2 ImageProjectiveTransformV3 ResizeBilinearGrad "
    "ResizeNearestNeighborGrad"
)
def _resize(op: FlatOp) -> Work:
    if "Nearest" in op.type:
        return one_pass(op, "resize/nearest", op.output, 0, op.output.shape[-1])
    return one_pass(op, "resize", op.output, 32 if "Bicubic" in op.type else 9, op.output.shape[-1])
