"""Each runtime's own quantiser with its defaults, on 128 examples. These run in a worker."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import graphopt
from graphopt.targets.openvino import library
from graphopt.targets.runner import Arrays
from graphopt.tfapi.lazy import tf


def calls(file: Path, most: int | None = None) -> list[Arrays]:
    arrays = dict(np.load(file))
    count = len(next(iter(arrays.values())))
    return [{key: a[row : row + 1] for key, a in arrays.items()} for row in range(count)[:most]]


def _onnx_runtime(is_static: bool, model: Path, data: Path, output: Path) -> None:
    """On graphopt's float file, since tf2onnx's own does not load for the transformers."""
    from onnxruntime import quantization

    if not (source := output.with_name("plain.onnx")).exists():
        graphopt.export(model, "onnx", source, verify=False)
    if is_static:
        reader = SimpleNamespace(get_next=partial(next, iter(calls(data, 128)), None))
        quantization.quantize_static(source, output, reader)
    else:
        quantization.quantize_dynamic(source, output)


def _tflite(is_static: bool, model: Path, data: Path, output: Path) -> None:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(model), ["serving_default"])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = partial(calls, data, 128) if is_static else None
    output.write_bytes(converter.convert())


def _nncf(model: Path, data: Path, output: Path) -> None:
    nncf, examples = library.nncf(), calls(data, 128)
    read = library.imported().Core().read_model(str(model))
    read.reshape({key: list(array.shape) for key, array in examples[0].items()})
    kind = nncf.ModelType.TRANSFORMER if "input_ids" in examples[0] else None
    quantised = nncf.quantize(read, nncf.Dataset(examples), model_type=kind, subset_size=128)
    library.imported().save_model(quantised, str(output), compress_to_fp16=False)


QUANTISERS = {
    "onnx-dynamic.onnx": partial(_onnx_runtime, False),
    "onnx-static.onnx": partial(_onnx_runtime, True),
    "tflite-dynamic.tflite": partial(_tflite, False),
    "tflite-static.tflite": partial(_tflite, True),
    "nncf.xml": _nncf,
}
