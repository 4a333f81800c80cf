"""Whether TensorFlow runs oneDNN's kernels in this process."""

from graphopt.tfapi.lazy import LazyModule

_port = LazyModule("tensorflow.python.util._pywrap_util_port")


def is_enabled() -> bool:
    return bool(_port.IsMklEnabled())
