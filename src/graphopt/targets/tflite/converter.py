"""The TFLite converter, and which TensorFlow ops it turns into built-in ones."""

import re
from functools import cache
from pathlib import Path

from graphopt.analysis.op_kinds import ops
from graphopt.errors import RunError
from graphopt.tfapi.lazy import LazyModule, graph_pb2, tf

schema = LazyModule("tensorflow.lite.python.schema_py_generated")
# The schema lists the built-in ops. The converter knows these under another name, or expands them.
_RENAMED_OR_EXPANDED = ops(
    "AddV2 All Any AvgPool BatchMatMul BiasAdd BitwiseXor ClipByValue ConcatV2 Conv "
    "HashTableV2 LookupTableFindV2 Conv2DBackpropInput Conv3DBackpropInputV2 "
    "DepthwiseConv2dNative DivNoNan Einsum Empty Expm1 "
    "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel "
    "FusedBatchNorm InvertPermutation Inv IsFinite IsInf IsNan L2Loss Log1p LRN MatMul Max MaxPool "
    "Min Mod MulNoNan OnesLike Prod QuantizeAndDequantize RandomStandardNormal RealDiv Reciprocal "
    "RFFT Rint Selu ShapeN Sigmoid Size Softplus Softsign SparseSoftmaxCrossEntropyWithLogits "
    "Tan TensorScatterAdd TensorScatterUpdate Xdivy Xlog1py Xlogy XlaDynamicUpdateSlice"
)

_lite = LazyModule("tensorflow.lite.python.lite")


def convert(saved_model: Path, signature: str, path: Path, selects_tf_ops: bool) -> None:
    """`TFLiteConverter.from_saved_model(...).convert()`, in a fraction of the memory.

    That loads the model into Python twice and copies the result, only to gather statistics.
    """
    converter = _lite.TFLiteSavedModelConverterV2(str(saved_model), {"serve"}, [signature])
    others = [tf.lite.OpsSet.SELECT_TF_OPS] if selects_tf_ops else []
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, *others]
    converter.canonicalizing_inf_as_min_max_float = False
    try:
        path.write_bytes(converter._convert_from_saved_model(graph_pb2.GraphDef()))
    except Exception as error:
        if causes := re.findall(r"error: (?:loc\((.*?)\): )?(.*)", str(error)):
            located = [cause for cause in causes if cause[0]] or causes
            listed = dict.fromkeys(_worded(*cause) for cause in located)
            raise RunError("; ".join(list(listed)[:2])) from error
        raise


def _worded(location: str, cause: str) -> str:
    """A location has the op's type, which ends in a colon, and then its node's name."""
    quoted = re.findall(r'"([^"]*)"', location)
    nodes = [name.partition("@")[0] for name in quoted if not name.endswith(":")]
    return f"{cause[:200]} ({nodes[0]})" if nodes else cause[:200]


@cache
def has_builtin(op: str) -> bool:
    builtins = {name.replace("_", "") for name in vars(schema.BuiltinOperator) if name.isupper()}
    spellings = {op, re.sub(r"V\d$", "", op)}
    return any(name in _RENAMED_OR_EXPANDED or name.upper() in builtins for name in spellings)
