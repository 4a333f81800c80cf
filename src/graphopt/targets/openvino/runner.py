"""OpenVINO on the CPU, in float32 and tuned for latency."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphopt.ir import Signature, TensorRef
from graphopt.limits import usable_cores
from graphopt.targets.openvino import library
from graphopt.targets.runner import Arrays, Loader
from graphopt.targets.target import Contents

_SETTINGS = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
_LOADING = "OpenVINO cannot load the model"


class OpenVinoRunner:
    def __init__(self, loader: Loader, profiled: bool = False) -> None:
        core = library.imported().Core()
        settings = _SETTINGS | {"INFERENCE_NUM_THREADS": usable_cores(), "PERF_COUNT": profiled}
        with library.reported(_LOADING):
            compiled = core.compile_model(str(loader.path), "CPU", settings)
            self.request: Any = compiled.create_infer_request()
        self._inputs = {_key(port): index for index, port in enumerate(compiled.inputs)}
        self._outputs = [_key(port) for port in compiled.outputs]

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        with library.reported("The model fails in OpenVINO"):
            fed = {self._inputs[key]: array for key, array in feeds.items()}
            outputs = self.request.infer(fed).to_tuple()
        return dict(zip(self._outputs, outputs, strict=True))

    def close(self) -> None:
        self.request = None


def describe(loader: Loader) -> Signature:
    with library.reported(_LOADING):
        model = library.imported().Core().read_model(str(loader.path))
    return Signature("", _refs(model.inputs), _refs(model.outputs))


def contents(path: Path, weights: Path) -> Contents:
    with library.reported(_LOADING):
        nodes = library.imported().Core().read_model(str(path)).get_ops()
    ops = Counter(node.get_type_name() for node in nodes)
    return Contents(ops, weights.stat().st_size if weights.exists() else 0)


def _key(port: Any) -> str:
    """A converter gives a tensor its name in the signature and those in the graph."""
    names = port.get_names() or [port.get_node().get_friendly_name()]
    return str(min(names, key=lambda name: (":" in name, len(name), name))).removesuffix(":0")


def _refs(ports: Iterable[Any]) -> dict[str, TensorRef]:
    refs = {}
    for port in ports:
        sizes, dtype = port.get_partial_shape(), port.get_element_type().to_dtype()
        shape = None
        if sizes.rank.is_static:
            shape = tuple(size.get_length() if size.is_static else None for size in sizes)
        element = "string" if dtype.kind in "SU" else dtype.name
        refs[_key(port)] = TensorRef(_key(port), element, shape)
    return refs
