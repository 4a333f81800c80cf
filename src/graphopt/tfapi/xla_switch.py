"""The switch with which TF Serving turns XLA off. It holds for the whole process."""

import contextlib
import ctypes
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from graphopt.tfapi.lazy import tf


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(min(Path(tf.sysconfig.get_lib()).glob("libtensorflow_cc.*"))))


@contextlib.contextmanager
def xla_disabled() -> Iterator[None]:
    _library()._ZN10tensorflow21DisableXlaCompilationEv()
    try:
        yield
    finally:
        _library()._ZN10tensorflow20EnableXlaCompilationEv()
