"""Convolutions, their gradients, and pooling."""

import math

from graphopt.cost.formulas.products import product
from graphopt.cost.formulas.work import Work, formula, traffic
from graphopt.cost.ops import FlatOp, Tensor


def _channels(op: FlatOp, tensor: Tensor) -> int:
    layout = op.attr("data_format") or ""
    return tensor.shape[1 if layout.startswith("NC") or layout == "CHANNELS_FIRST" else -1]


def _dense(op: FlatOp, kernel: str, weights: Tensor, small: Tensor) -> Work:
    """`small` is the convolution's result, or the gradient of that."""
    *window, depth, filters = weights.shape
    pixels, taps = small.elements // filters, math.prod(window)
    macs = pixels * weights.elements
    return Work(kernel, (pixels, depth, filters, taps), 2 * macs, traffic(op), macs)


@formula("Conv2D Conv3D Conv QuantizedConv2D _FusedConv2D")
def _convolution(op: FlatOp) -> Work:
    images, weights = op.inputs[:2]
    *window, depth, filters = weights.shape
    pixels, taps = op.output.elements // filters, math.prod(window)
    groups = _channels(op, images) // depth
    if groups > 1:
        macs = pixels * weights.elements
        return Work("grouped", (pixels, filters, taps, depth), 2 * macs, traffic(op), macs)
    if taps == 1 and set(op.attr("strides")) == {1}:
        return product(op, pixels, depth, filters)
    return _dense(op, "conv/3d" if len(window) == 3 else "conv", weights, op.output)


@formula("FusedPadConv2D FusedResizeAndPadConv2D")
def _padded_convolution(op: FlatOp) -> Work:
    return _dense(op, "conv", op.inputs[-1], op.output)


@formula("Conv2DBackpropInput Conv3DBackpropInput Conv3DBackpropInputV2")
def _transposed_convolution(op: FlatOp) -> Work:
    return _dense(op, "conv/transposed", op.inputs[1], op.inputs[2])


@formula("Conv2DBackpropFilter Conv3DBackpropFilter Conv3DBackpropFilterV2")
def _filter_gradient(op: FlatOp) -> Work:
    return _dense(op, "conv/filter-gradient", op.output, op.inputs[2])


def _depthwise(op: FlatOp, kernel: str, weights: Tensor, small: Tensor) -> Work:
    height, width, channels, multiplier = weights.shape
    filters, macs = channels * multiplier, small.elements * height * width
    size = (small.elements // filters, filters, height * width)
    return Work(kernel, size, 2 * macs, traffic(op), macs)


@formula("DepthwiseConv2dNative")
def _depthwise_convolution(op: FlatOp) -> Work:
    return _depthwise(op, "depthwise", op.inputs[1], op.output)


@formula("DepthwiseConv2dNativeBackpropInput")
def _depthwise_input_gradient(op: FlatOp) -> Work:
    return _depthwise(op, "depthwise/transposed", op.inputs[1], op.inputs[2])


@formula("DepthwiseConv2dNativeBackpropFilter")
def _depthwise_filter_gradient(op: FlatOp) -> Work:
    return _depthwise(op, "depthwise/filter-gradient", op.output, op.inputs[2])


@formula(
    "MaxPool MaxPoolV2 MaxPool3D MaxPoolWithArgmax AvgPool AvgPool3D QuantizedMaxPool "
    "QuantizedAvgPool MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad AvgPoolGrad AvgPool3DGrad"
)
def _pool(op: FlatOp) -> Work:
    is_gradient = "Grad" in op.type
    taps = math.prod(op.attr("ksize") or op.inputs[-2].integers or ())
    small = op.inputs[2 if "Max" in op.type else 1] if is_gradient else op.output
    variant = "gradient" if is_gradient else "max" if "Max" in op.type else "average"
    size = (small.elements, _channels(op, small), taps)
    return Work(f"pool/{variant}", size, small.elements * taps, traffic(op))


@formula("Dilation2D")
def _dilation(op: FlatOp) -> Work:
    height, width, channels = op.inputs[1].shape
    count, taps = op.output.elements, height * width
    return Work("pool/max", (count, channels, taps), 2 * count * taps, traffic(op))


@formula(
    "ResizeBilinear ResizeBicubic ResizeArea ResizeNearestNeighbor CropAndResize ScaleAndTranslate "
    "ImageProjectiveTransformV2 ImageProjectiveTransformV3 ResizeBilinearGrad "
    "ResizeNearestNeighborGrad"
)
def _resize(op: FlatOp) -> Work:
    count, is_nearest = op.output.elements, "Nearest" in op.type
    flops = 0 if is_nearest else count * (32 if "Bicubic" in op.type else 9)
    kernel = "resize/nearest" if is_nearest else "resize"
    return Work(kernel, (count, op.output.shape[-1]), flops, traffic(op))
