"""ONNX Runtime, on the CPU."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphopt.errors import reported
from graphopt.ir import Signature, TensorRef
from graphopt.limits import usable_cores
from graphopt.targets.runner import Arrays, Loader, by_key

_FATAL_ONLY = 4
_DTYPES = {"float": "float32", "double": "float64"}


class OnnxRunner:
    def __init__(self, loader: Loader, optimised: bool = True, trace: Path | None = None) -> None:
        """With `trace` it profiles every call, into a file whose name starts like that."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cores()
        options.log_severity_level = _FATAL_ONLY
        # Threads that spin on after a call would slow down whatever is timed next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")
        if trace is not None:
            options.enable_profiling, options.profile_file_prefix = True, str(trace)
        with reported("ONNX Runtime cannot load the model"):
            self.session: Any = onnxruntime.InferenceSession(
                str(loader.path), options, providers=["CPUExecutionProvider"]
            )
        self._inputs = by_key(info.name for info in self.session.get_inputs())
        self._outputs = by_key(info.name for info in self.session.get_outputs())

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        with reported("The model fails in ONNX Runtime"):
            fed = {self._inputs[key]: _recoded(array, bytes.decode) for key, array in feeds.items()}
            outputs = self.session.run(None, fed)
        return {
            key: _recoded(np.asarray(array), str.encode)
            for key, array in zip(self._outputs, outputs, strict=True)
        }

    def close(self) -> None:
        self.session = None


def describe(loader: Loader) -> Signature:
    session = OnnxRunner(loader, optimised=False).session
    return Signature("", _refs(session.get_inputs()), _refs(session.get_outputs()))


def _refs(infos: Iterable[Any]) -> dict[str, TensorRef]:
    refs = {}
    for info in infos:
        element = re.sub(r"^tensor\((\w+)\)$", r"\1", info.type)
        # The runtime reports an unknown rank as a scalar, so neither says anything.
        shape = tuple(size if isinstance(size, int) else None for size in info.shape) or None
        refs[info.name.removesuffix(":0")] = TensorRef(
            info.name, _DTYPES.get(element, element), shape
        )
    return refs


def _recoded(array: np.ndarray, convert: Any) -> np.ndarray:
    """TensorFlow's strings are bytes, and ONNX Runtime's are text."""
    if array.dtype != object:
        return array
    return np.array([convert(item) for item in array.flat], object).reshape(array.shape)
