"""Which TensorFlow ops the converter turns into TFLite's built-in ops.

TFLite's schema lists the built-in ops. The converter's own table is compiled into it, so the ops
that it knows under another name, or expands into several, are listed here.
"""

import re
from functools import cache

from graphopt.analysis.op_kinds import ops
from graphopt.tfapi.lazy import LazyModule

_schema = LazyModule("tensorflow.lite.python.schema_py_generated")
_RENAMED_OR_EXPANDED = ops(
    "AddV2 All Any AvgPool BatchMatMul BiasAdd BitwiseXor ClipByValue ConcatV2 Conv "
    "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNative DivNoNan Einsum Empty Expm1 "
    "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel "
    "FusedBatchNorm InvertPermutation Inv IsFinite IsInf IsNan L2Loss Log1p LRN MatMul Max MaxPool "
    "Min Mod MulNoNan OnesLike Prod QuantizeAndDequantize RandomStandardNormal RealDiv Reciprocal "
    "RFFT Rint Selu ShapeN Sigmoid Size Softplus Softsign SparseSoftmaxCrossEntropyWithLogits "
    "Tan TensorScatterAdd TensorScatterUpdate Xdivy Xlog1py Xlogy XlaDynamicUpdateSlice "
    "_FusedConv2D _FusedMatMul"
)


@cache
def has_builtin(op: str) -> bool:
    builtins = {name.replace("_", "") for name in vars(_schema.BuiltinOperator) if name.isupper()}
    spellings = {op, re.sub(r"V\d$", "", op)}
    return any(name in _RENAMED_OR_EXPANDED or name.upper() in builtins for name in spellings)
