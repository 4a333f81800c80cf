"""LiteRT with its built-in ops only, on XNNPACK where that applies."""

import importlib.util
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphopt.analysis.entry_points import DEFAULT_SIGNATURE
from graphopt.errors import InputError, reported
from graphopt.ir import Signature, TensorRef
from graphopt.limits import usable_cores
from graphopt.targets.runner import Arrays, Loader, by_key


class TfliteRunner:
    def __init__(self, loader: Loader) -> None:
        interpreter = importlib.import_module(_interpreter_module()).Interpreter
        with reported("LiteRT cannot load the model"):
            self._interpreter = interpreter(str(loader.path), num_threads=usable_cores())
            self._names = list(self._interpreter.get_signature_list())
        self._entries: dict[str, Any] = {}
        self._scalings: dict[str, list[dict[str, _Scaling]]] = {}

    def entry(self, name: str) -> Any:
        """The signature of that name. A lone one answers to any, as converters rename it."""
        if self._names[1:] and name not in ("", DEFAULT_SIGNATURE, *self._names):
            choices = ", ".join(self._names)
            raise InputError(f"The model has no signature named {name}. Choose from: {choices}.")
        if name not in self._entries:
            known = [n for n in (name, DEFAULT_SIGNATURE, *self._names) if n in self._names]
            with reported("LiteRT cannot load the model"):
                self._entries[name] = (
                    self._interpreter.get_signature_runner(known[0])
                    if known
                    else _Unsigned(self._interpreter)
                )
        return self._entries[name]

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        """Quantised inputs and outputs are floats to the caller, unless it feeds the levels."""
        entry = self.entry(signature.name)
        if signature.name not in self._scalings:
            sides = entry.get_input_details(), entry.get_output_details()
            self._scalings[signature.name] = list(map(_scalings, sides))
        inputs, outputs = self._scalings[signature.name]
        levels = {k: s.levels(feeds[k]) for k, s in inputs.items() if feeds[k].dtype.kind == "f"}
        if not levels and (inputs or not outputs):
            return self._run(entry, feeds)
        found = self._run(entry, {**feeds, **levels})
        return found | {key: scaling.floats(found[key]) for key, scaling in outputs.items()}

    def _run(self, entry: Any, feeds: Mapping[str, np.ndarray]) -> Arrays:
        with reported("The model fails in LiteRT"):
            try:
                return dict(entry(**feeds))
            except ValueError as error:
                if "Invalid tensor size" not in str(error):
                    raise
                return {k: self._read(entry, i) for k, i in entry.get_output_details().items()}

    def _read(self, entry: Any, info: Mapping[str, Any]) -> Any:
        """LiteRT computes an empty output, such as no detections, but will not hand it over."""
        if 0 in info["shape"]:
            return np.empty(info["shape"], info["dtype"])
        return self._interpreter.get_tensor(info["index"], getattr(entry, "_subgraph_index", 0))

    def close(self) -> None:
        self._entries.clear()
        self._interpreter = None


class _Scaling(NamedTuple):
    step: float
    zero: int
    dtype: Any

    def levels(self, x: np.ndarray) -> np.ndarray:
        ends = np.iinfo(self.dtype)
        return np.asarray(
            np.clip(np.rint(x / self.step) + self.zero, ends.min, ends.max), self.dtype
        )

    def floats(self, levels: np.ndarray) -> np.ndarray:
        return np.asarray((levels.astype(np.float32) - self.zero) * self.step, np.float32)


def _scalings(details: Mapping[str, Any]) -> dict[str, _Scaling]:
    return {
        key: _Scaling._make([*info["quantization"], info["dtype"]])
        for key, info in details.items()
        if info["quantization"][0]
    }


class _Unsigned:
    """A file without signatures, behind the interface of LiteRT's SignatureRunner."""

    def __init__(self, interpreter: Any) -> None:
        self._interpreter = interpreter
        self._inputs = self._keyed(interpreter.get_input_details())
        self._outputs = self._keyed(interpreter.get_output_details())

    def get_input_details(self) -> dict[str, Any]:
        return self._inputs

    def get_output_details(self) -> dict[str, Any]:
        return self._outputs

    def __call__(self, /, **feeds: np.ndarray) -> Arrays:
        interpreter = self._interpreter
        for key, array in feeds.items():
            interpreter.resize_tensor_input(self._inputs[key]["index"], array.shape)
        interpreter.allocate_tensors()
        for key, array in feeds.items():
            interpreter.set_tensor(self._inputs[key]["index"], array)
        interpreter.invoke()
        return {key: interpreter.get_tensor(info["index"]) for key, info in self._outputs.items()}

    @staticmethod
    def _keyed(details: list[dict[str, Any]]) -> dict[str, Any]:
        return dict(zip(by_key(info["name"] for info in details), details, strict=True))


def _interpreter_module() -> str:
    """LiteRT's own package is the newer runtime, but has no build for every system."""
    if importlib.util.find_spec("ai_edge_litert") is None:
        return "tensorflow.lite.python.interpreter"
    return "ai_edge_litert.interpreter"


def describe(loader: Loader, name: str = "") -> Signature:
    entry = TfliteRunner(loader).entry(name)
    return Signature(name, _refs(entry.get_input_details()), _refs(entry.get_output_details()))


def _refs(details: Mapping[str, Any]) -> dict[str, TensorRef]:
    return {
        key: TensorRef(
            info["name"],
            "string" if np.dtype(info["dtype"]).kind in "OSU" else np.dtype(info["dtype"]).name,
            # An unknown rank looks like a scalar.
            tuple(None if size < 0 else int(size) for size in info["shape_signature"]) or None,
        )
        for key, info in details.items()
    }
