"""Elementwise ops. Their speed depends on the function, and on how the operands broadcast."""

import math

from graphopt.analysis import op_kinds
from graphopt.cost.formulas.work import Work, formula, one_pass, runs, traffic
from graphopt.cost.ops import FlatOp

TRANSCENDENTAL_FLOPS = 10

# Each kernel stands for the ops that cost about as much.
_FUNCTIONS = op_kinds.by_op(
    {
        "exp": "Exp Expm1 Elu Selu Sinh Cosh",
        "log": "Log Log1p Xlogy Xlog1py Sin Cos",
        "tanh": "Tanh",
        "sigmoid": "Sigmoid",
        "erf": "Erf",
        "erfc": "Erfc",
        "softplus": "Softplus SoftplusGrad Asinh Acosh Atanh Tan Asin Acos Atan Atan2",
        "pow": "Pow Lgamma Digamma Erfinv Ndtri Igamma Igammac Zeta BesselI0e BesselI1e",
    }
)
_ROOTS = op_kinds.ops("Sqrt Rsqrt Reciprocal Inv Softsign")
_VARIANTS = {"Select": "select", "SelectV2": "select", "Cast": "cast"}
_VARIANTS |= {"Relu": "unary/relu", "Relu6": "unary/relu6"}
_VARIANTS |= dict.fromkeys(_ROOTS, "root")
_MORE = op_kinds.ops(
    "ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftsignGrad SigmoidGrad TanhGrad SqrtGrad "
    "RsqrtGrad ReciprocalGrad InvGrad ClipByValue ApproximateEqual Complex ComplexAbs Real Imag "
    "Conj Angle CheckNumerics CheckNumericsV2 Bucketize Select SelectV2 PopulationCount NextAfter"
)
_QUANTISING = op_kinds.ops(
    "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel QuantizeV2 "
    "Dequantize QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 "
    "QuantizeAndDequantizeV4 Requantize QuantizedRelu QuantizedRelu6 QuantizedBiasAdd QuantizedAdd "
    "QuantizedMul"
)
_UPDATES = op_kinds.ops(
    "AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp ApplyGradientDescent ApplyAdam "
    "ApplyMomentum ApplyRMSProp ApplyAdagrad ResourceApplyGradientDescent ResourceApplyAdam "
    "ResourceApplyMomentum ResourceApplyKerasMomentum ResourceApplyRMSProp ResourceApplyAdagradV2"
)


@formula(op_kinds.ELEMENTWISE | _FUNCTIONS.keys() | _MORE)
def _elementwise(op: FlatOp) -> Work:
    power = op.inputs[1].value if op.type == "Pow" else None
    if power is not None and power.size == 1 and power.item() in (2, 3, 0.5, -0.5, 1, -1):
        # Grappler turns these powers into a product or a root.
        return one_pass(op, "elementwise/unary", op.output, 1)
    if op.type in _FUNCTIONS:
        return one_pass(op, f"function/{_FUNCTIONS[op.type]}", op.output, TRANSCENDENTAL_FLOPS)
    if op.type in _VARIANTS or len(op.inputs) == 1:
        return one_pass(op, f"elementwise/{_VARIANTS.get(op.type, 'unary')}", op.output, 1)
    flops = 2 if op.type == "SquaredDifference" else 1
    variant, inner = _broadcast(op)
    return one_pass(op, f"elementwise/{variant}", op.output, flops, *([inner] if inner else []))


def _broadcast(op: FlatOp) -> tuple[str, int]:
    """The pattern, and the length of the innermost stretch that is regular."""
    shape = op.output.shape
    if any(tensor.elements == 1 for tensor in op.inputs):
        return "unary", 0
    padded = [(1,) * (len(shape) - len(t.shape)) + t.shape for t in op.inputs]
    merged = runs(shape, (tuple(size == 1 for size in axis) for axis in zip(*padded, strict=True)))
    if len(merged) <= 1:
        return "binary", 0
    last, inner = merged[-1]
    is_full = [tensor.elements == op.output.elements for tensor in op.inputs]
    if not any(is_full):
        return "outer", inner
    if len(merged) > 2:
        return "broadcast", inner
    return "row" if last == (False,) * len(op.inputs) else "column", inner


@formula("BiasAdd BiasAddV1")
def _bias(op: FlatOp) -> Work:
    return one_pass(op, "elementwise/bias", op.output, 1, op.inputs[1].elements)


@formula("AddN AccumulateNV2")
def _sum_of_many(op: FlatOp) -> Work:
    return one_pass(op, "elementwise/binary", op.output, len(op.inputs) - 1)


@formula(_QUANTISING)
def _quantise(op: FlatOp) -> Work:
    return one_pass(op, "function/exp", op.output, 5)


@formula(_UPDATES)
def _update(op: FlatOp) -> Work:
    count = op.inputs[0].elements
    flops = count * (len(op.inputs) - 1)
    return Work("elementwise/binary", (count,), flops, traffic(op) + op.inputs[0].bytes)


@formula(
    op_kinds.RANDOM
    | op_kinds.ops(
        "StatelessRandomUniform StatelessRandomUniformV2 StatelessRandomUniformIntV2 "
        "StatelessRandomNormal StatelessRandomNormalV2 StatelessTruncatedNormalV2 "
        "StatelessMultinomial"
    )
)
def _random(op: FlatOp) -> Work:
    larger = max(op.output, op.inputs[0], key=lambda tensor: tensor.elements)
    return one_pass(op, "function/random", larger, TRANSCENDENTAL_FLOPS)


@formula("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D")
def _fourier(op: FlatOp) -> Work:
    signal = max(op.inputs[0], op.output, key=lambda tensor: tensor.elements)
    length = math.prod(signal.shape[-(int(op.type[-2]) if op.type.endswith("D") else 1) :])
    flops = (2.5 if "RFFT" in op.type else 5) * signal.elements * math.log2(max(length, 2))
    return Work("fourier", (signal.elements, length), int(flops), traffic(op))
