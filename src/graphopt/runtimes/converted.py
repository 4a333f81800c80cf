"""What the runtimes of converted files share. None of them needs TensorFlow."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

_HEAD_BYTES = 16


def converted_runtime(path: Path) -> str | None:
    """ "onnx" or "tflite" for such a file, by its first bytes; None for anything else."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return None
    if head[4:8] == b"TFL3":
        return "tflite"
    # ONNX starts with its IR version. A SavedModel starts with the same field, set to 1.
    return "onnx" if len(head) > 2 and head[0] == 0x08 and 3 <= head[1] < 0x40 else None


def usable_cores() -> int:
    """The runtimes' own defaults are one core, or those of the host outside a container."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def by_key(names: Iterable[str]) -> dict[str, str]:
    """Converters call a graph's tensor `x:0` where its signature says `x`."""
    return {name.removesuffix(":0"): name for name in names}


def dtype_name(dtype: np.dtype | type[np.generic]) -> str:
    return "string" if np.dtype(dtype).kind in "OSU" else np.dtype(dtype).name
