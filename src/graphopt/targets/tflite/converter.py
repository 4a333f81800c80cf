"""The TFLite converter, and which TensorFlow ops it turns into built-in ones."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.op_kinds import ops
from graphopt.errors import RunError
from graphopt.ir import Program
from graphopt.targets.job import Job, saved_for_converter
from graphopt.targets.lowering import tables
from graphopt.targets.runner import Arrays
from graphopt.targets.tflite.variables import keep_in_variables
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
_calibrator = LazyModule("tensorflow.lite.python.optimize.calibrator")
_convert = LazyModule("tensorflow.lite.python.convert")
flatbuffer_utils = LazyModule("tensorflow.lite.tools.flatbuffer_utils")


class Flags(NamedTuple):
    selects_tf_ops: bool = False
    weights: Literal["float32", "float16", "int8"] = "float32"
    has_ranges: bool = False
    """Whether FakeQuant ops give the activations' ranges."""
    integer_ends: bool = False


def write(program: Program, path: Path, job: Job, flags: Flags) -> None:
    program = program.copy()
    tables.fill_on_loading(program)
    keep_in_variables(program, job.state)
    with saved_for_converter(program) as folder:
        job.call(convert, folder, select_signature(program).name, path, flags)


def convert(saved_model: Path, signature: str, path: Path, flags: Flags) -> None:
    """`TFLiteConverter.from_saved_model(...).convert()`, in a fraction of the memory.

    That loads the model into Python twice and copies the result, only to gather statistics.
    """
    converter = _lite.TFLiteSavedModelConverterV2(str(saved_model), {"serve"}, [signature])
    others = [tf.lite.OpsSet.SELECT_TF_OPS] if flags.selects_tf_ops else []
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, *others]
    converter.canonicalizing_inf_as_min_max_float = False
    converter.optimizations = [] if flags.weights == "float32" else [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16] if flags.weights == "float16" else []
    if flags.integer_ends:
        converter.inference_input_type = converter.inference_output_type = tf.int8
    sample = graph_pb2.GraphDef()  # The converter looks only at which ops it has.
    if flags.has_ranges:
        sample.node.add(op="FakeQuantWithMinMaxVars").attr["num_bits"].i = 8
    try:
        path.write_bytes(converter._convert_from_saved_model(sample))
    except Exception as error:
        if causes := re.findall(r"error: (?:loc\((.*?)\): )?(.*)", str(error)):
            located = [cause for cause in causes if cause[0]] or causes
            listed = dict.fromkeys(_worded(*cause) for cause in located)
            raise RunError("; ".join(list(listed)[:2])) from error
        raise


def calibrated(model: bytes, calls: Iterable[Arrays]) -> bytes:
    """With the range of each tensor."""
    calibrator = _calibrator.Calibrator(_calibrator.add_intermediate_tensors(model))
    return bytes(calibrator.calibrate(lambda: calls))


def quantised(calibrated: bytes, float_ops: list[str], integer_ends: bool) -> bytes:
    """An op is named after its output."""
    ends = tf.int8 if integer_ends else tf.float32
    options = {"input_data_type": ends, "output_data_type": ends, "denylisted_nodes": float_ops}
    return bytes(_convert.mlir_quantize(calibrated, **options))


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
