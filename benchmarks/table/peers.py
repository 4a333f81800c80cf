"""Each way to run a model, as its own documentation describes it. These run in a worker."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphopt.errors import summarise
from graphopt.measure.hosts import settle
from graphopt.measure.timing.paired import interleave
from graphopt.measure.verification.compare import compare
from graphopt.targets.openvino import library
from graphopt.targets.runner import Arrays
from graphopt.tfapi.lazy import tf

Run = Callable[[Arrays], Arrays]

_TOLERANCE = 1e-4
_runs: dict[str, Run] = {}
_expected: list[Arrays] = []


def convert_to_onnx(model: Path, output: Path) -> None:
    command = ["tf2onnx.convert", "--saved-model", model, "--output", output, "--opset", "17"]
    command += ["--signature_def", "serving_default"]
    subprocess.run([sys.executable, "-m", *map(str, command)], check=True, capture_output=True)


def convert_to_tflite(model: Path, output: Path) -> None:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(model), ["serving_default"])
    output.write_bytes(converter.convert())


def _in_tensorflow(function: Any, loaded: Any, feeds: Arrays) -> Arrays:
    """`loaded` owns the variables, so it has to stay alive."""
    outputs = function(**{name: tf.constant(array) for name, array in feeds.items()})
    return {name: tensor.numpy() for name, tensor in outputs.items()}


def saved_model(path: Path) -> Run:
    loaded = tf.saved_model.load(str(path))
    return partial(_in_tensorflow, loaded.signatures["serving_default"], loaded)


def under_xla(path: Path) -> Run:
    loaded = tf.saved_model.load(str(path))
    signature = loaded.signatures["serving_default"]
    compiled = tf.function(lambda **feeds: signature(**feeds), jit_compile=True, autograph=False)
    return partial(_in_tensorflow, compiled, loaded)


def frozen(path: Path) -> Run:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    loaded = tf.saved_model.load(str(path))
    signature = loaded.signatures["serving_default"]
    function = convert_variables_to_constants_v2(signature)
    names = sorted(signature.structured_outputs)

    def named(**feeds: Any) -> dict[str, Any]:
        return dict(zip(names, tf.nest.flatten(function(**feeds)), strict=True))

    return partial(_in_tensorflow, named, loaded)


def onnx_runtime(path: Path) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    # Threads that spin on after a call would slow down whatever is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(str(path), options)
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def litert(path: Path) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    entry = Interpreter(str(path), num_threads=os.cpu_count()).get_signature_runner(
        "serving_default"
    )
    return lambda feeds: entry(**feeds)


def openvino(path: Path, shapes: dict[str, list[int]] | None = None) -> Run:
    """It reads a SavedModel by itself, and is faster on most with their `shapes` fixed."""
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    core = library.imported().Core()
    model = core.read_model(str(path))
    if shapes:
        model.reshape(shapes)
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feeds: {
        name: array for port, array in request.infer(feeds).items() for name in port.get_names()
    }


def in_session(path: Path) -> Run:
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], str(path))
    signature = meta_graph.signature_def["serving_default"]
    fetches = {name: info.name for name, info in signature.outputs.items()}
    return lambda feeds: session.run(
        fetches, {signature.inputs[name].name: array for name, array in feeds.items()}
    )


def by_extension(path: Path) -> Run:
    loaders = {".onnx": onnx_runtime, ".tflite": litert, ".xml": openvino}
    return loaders.get(path.suffix, saved_model)(path)


def enter(name: str, load: Callable[[Path], Run], path: Path, feeds: Arrays) -> str | None:
    """Load a contestant and check it against the first one. Returns why it cannot take part."""
    try:
        run = load(path)
    except Exception as error:
        return f"does not load: {summarise(error)}"
    try:
        outputs = run(feeds)
        run(feeds)
    except Exception as error:
        return f"does not run: {summarise(error)}"
    _expected.append(outputs)
    for key, expected in _expected[0].items():
        actual = outputs.get(key)
        difference = compare(
            key, expected, None if actual is None else np.asarray(actual), _TOLERANCE
        )
        if not difference.agrees:
            return f"wrong result: {difference}"
    admit(name, run)
    return None


def admit(name: str, run: Run) -> None:
    _runs[name] = run


def race(feeds: Arrays, seconds: float, rounds: int) -> dict[str, list[float]]:
    def timer(run: Run, count: int) -> float:
        settle()
        start = time.perf_counter()
        for _ in range(count):
            run(feeds)
        return (time.perf_counter() - start) / count

    times = interleave([partial(timer, run) for run in _runs.values()], seconds, rounds, 0.1)
    return dict(zip(_runs, times, strict=True))


def peak_flops() -> float:
    """The best rate of TensorFlow's float32 matrix product."""
    size = 1536
    matrix = tf.random.normal([size, size])
    seconds = []
    for _ in range(8):
        start = time.perf_counter()
        tf.matmul(matrix, matrix).numpy()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)
