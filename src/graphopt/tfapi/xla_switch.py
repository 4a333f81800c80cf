"""The switch with which TF Serving turns XLA off. It holds for the whole process."""

import contextlib
import ctypes
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from graphopt.tfapi.lazy import tf


@cache
def _library() -> ctypes.CDLL | None:
    """None on Windows, whose build has no such file."""
    files = sorted(Path(tf.sysconfig.get_lib()).glob("libtensorflow_cc.*"))
    return ctypes.CDLL(str(files[0])) if files else None


@contextlib.contextmanager
def xla_disabled() -> Iterator[None]:
    if (library := _library()) is None:
        yield  # A result for a server is still checked to hold nothing that needs XLA.
        return
    library._ZN10tensorflow21DisableXlaCompilationEv()
    try:
        yield
    finally:
        library._ZN10tensorflow20EnableXlaCompilationEv()
