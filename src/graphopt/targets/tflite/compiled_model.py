"""LiteRT's compiled model, through its C API: the Python package does not offer the profiler."""

import ctypes
import importlib.util
import os
import struct
from collections.abc import Iterator, Sequence
from ctypes import byref, c_char_p, c_int, c_int32, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphopt.errors import InputError, RunError
from graphopt.limits import usable_cores
from graphopt.targets.runner import WARM_UP_CALLS, Arrays

# The structures below are those of this version of the binary interface.
_ABI = b"1."
_CPU = _HOST_MEMORY = 1
_MAX_RANK = 8
# XNNPACK reads a little beyond the end of a tensor.
_SPARE_BYTES = 64
_KEEP = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: None)


class Event(NamedTuple):
    tag: str
    kind: int
    start_microseconds: int
    microseconds: int
    place: int
    """Of an op in its subgraph, or of a delegate's kernel in its partition."""
    subgraph: int


class _Event(ctypes.Structure):
    _fields_ = (
        ("tag", c_char_p),
        ("kind", c_int),
        ("start", c_uint64),
        ("elapsed", c_uint64),
        ("memory", c_size_t * 6),
        ("place", c_uint64),
        ("subgraph", c_uint64),
        ("source", c_int),
    )


class _TensorType(ctypes.Structure):
    _fields_ = (
        ("element", c_int),
        # The rank and a flag are bit fields, of which Microsoft's compiler gives each a word.
        ("rank", c_int32 * (2 if os.name == "nt" else 1)),
        ("sizes", c_int32 * _MAX_RANK),
        ("strides", c_int32 * _MAX_RANK),
    )


class CompiledModel:
    """For a worker: nothing is freed before the process ends."""

    def __init__(self, path: Path, signatures: Sequence[str]) -> None:
        """It runs the first of the `signatures` that the file has, or else the file's first."""
        self._library = _library()
        self._environment = self._get("CreateEnvironment", 0, None)
        model = self._get("CreateModelFromFile", self._environment, os.fsencode(path))
        options = self._get("CreateOptions")
        self._call("SetOptionsHardwareAccelerators", options, _CPU)
        self._settings = {
            b"runtime_options_string": b"enable_profiling = true\n",
            b"cpu_options": b"num_threads = %d\n" % usable_cores(),
        }
        for group, settings in self._settings.items():
            opaque = self._get("CreateOpaqueOptions", group, settings, _KEEP)
            self._call("AddOpaqueOptions", options, opaque)
        self._model = self._get("CreateCompiledModel", self._environment, model, options)
        places = self._each("GetNumModelSignatures", model)
        entries = [self._get("GetModelSignature", model, place) for place in places]
        keys = [self._text("GetSignatureKey", entry) for entry in entries]
        index = next((keys.index(name) for name in signatures if name in keys), 0)
        self._index, self._signature = c_size_t(index), entries[index]
        self._buffers: list[Any] = []

    def profile(self, inputs: Arrays, outputs: Arrays, calls: int) -> list[Event]:
        """The `outputs` only say how much room the results need."""
        self._buffers = []
        for side, arrays in (("Input", inputs), ("Output", outputs)):
            places = self._each(f"GetNumSignature{side}s", self._signature)
            names = [self._text(f"GetSignature{side}Name", self._signature, i) for i in places]
            ordered = [
                arrays[name if name in arrays else name.removesuffix(":0")] for name in names
            ]
            buffers = [self._buffer(side, c_size_t(i), array) for i, array in enumerate(ordered)]
            self._buffers.append((c_void_p * len(buffers))(*buffers))
        for _ in range(WARM_UP_CALLS):
            self._run()
        return [event for _ in range(calls) for event in self._profiled_run()]

    def _run(self) -> None:
        sides = [each for side in self._buffers for each in (c_size_t(len(side)), side)]
        self._call("RunCompiledModel", self._model, self._index, *sides)

    def _profiled_run(self) -> list[Event]:
        profiler = self._get("CompiledModelGetProfiler", self._model)
        self._call("StartProfiler", profiler)
        self._run()
        self._call("StopProfiler", profiler)
        count = self._get("GetNumProfilerEvents", profiler, kind=c_int).value
        events = (_Event * count)()
        self._call("GetProfilerEvents", profiler, count, events)
        return [
            Event(e.tag.decode(errors="replace"), e.kind, e.start, e.elapsed, e.place, e.subgraph)
            for e in events
        ]

    def _buffer(self, side: str, place: c_size_t, array: np.ndarray) -> Any:
        if side == "Input" and array.ndim:
            sizes = (c_int * array.ndim)(*array.shape), c_size_t(array.ndim)
            where = self._model, self._index, place
            self._call("CompiledModelResizeInputTensorNonStrict", *where, *sizes)
        tensor = self._get(f"GetSignature{side}TensorByIndex", self._signature, place)
        form = self._get("GetRankedTensorType", tensor, kind=_TensorType)
        form.rank[0], form.sizes[: array.ndim] = array.ndim, array.shape
        data = _packed_strings(array) if array.dtype.kind in "OS" else array.tobytes()
        size = c_size_t(len(data) + _SPARE_BYTES)
        buffer = self._get(
            "CreateManagedTensorBuffer", self._environment, _HOST_MEMORY, byref(form), size
        )
        ctypes.memmove(self._get("GetTensorBufferHostMemory", buffer), data, len(data))
        return buffer

    def _each(self, counter: str, owner: c_void_p) -> Iterator[c_size_t]:
        return map(c_size_t, range(self._get(counter, owner, kind=c_size_t).value))

    def _text(self, name: str, *arguments: object) -> str:
        return str(self._get(name, *arguments, kind=c_char_p).value.decode())

    def _get(self, name: str, *arguments: object, kind: Any = c_void_p) -> Any:
        """A function's result is its last argument."""
        self._call(name, *arguments, byref(result := kind()))
        return result

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"LiteRt{name}")(*arguments):
            raise RunError(f"LiteRT's profiler cannot run it ({name} gave status {status})")


def _packed_strings(array: np.ndarray) -> bytes:
    """Their number, where each starts, where the last ends, and then their bytes."""
    items = [bytes(item) for item in array.flat]
    offsets = np.cumsum([4 * (len(items) + 2), *map(len, items)])
    return struct.pack(f"={len(items) + 2}i", len(items), *offsets) + b"".join(items)


def _library() -> ctypes.CDLL:
    package = importlib.util.find_spec("ai_edge_litert")
    folder = Path(package.origin).parent if package and package.origin else None
    for path in folder.glob("*LiteRt.*") if folder else ():
        library, version = ctypes.CDLL(str(path)), c_char_p(b"")
        if hasattr(library, "LiteRtGetRuntimeAbiVersion"):
            library.LiteRtGetRuntimeAbiVersion(byref(version))
        if (version.value or b"").startswith(_ABI):
            return library
    raise InputError(
        "Profiling a TFLite model needs the C library that comes with LiteRT 2.4. "
        'Run: pip install "ai-edge-litert==2.4.*"'
    )
