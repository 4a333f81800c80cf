"""The TFLite converter."""

import re
from pathlib import Path

from graphopt.errors import RunError
from graphopt.tfapi.lazy import LazyModule, graph_pb2, tf

_lite = LazyModule("tensorflow.lite.python.lite")


def convert_to_builtins(saved_model: Path, signature: str, path: Path) -> None:
    """`TFLiteConverter.from_saved_model(...).convert()`, in a fraction of the memory.

    That loads the model into Python twice and copies the result, only to gather statistics.
    """
    converter = _lite.TFLiteSavedModelConverterV2(str(saved_model), {"serve"}, [signature])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    converter.canonicalizing_inf_as_min_max_float = False
    try:
        path.write_bytes(converter._convert_from_saved_model(graph_pb2.GraphDef()))
    except Exception as error:
        if causes := re.findall(r"error: (.*)", str(error)):
            raise RunError("; ".join(list(dict.fromkeys(causes))[:2])[:400]) from error
        raise
