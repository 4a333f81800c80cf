"""The messages that XLA's ops keep, serialised, in their string attributes."""

from graphopt.tfapi.lazy import LazyModule, Proto

_messages = LazyModule("tensorflow.compiler.xla.xla_data_pb2")


def dimension_numbers(kind: str, serialised: bytes) -> Proto:
    """`kind` is Dot, Convolution, Gather or Scatter."""
    return getattr(_messages, f"{kind}DimensionNumbers").FromString(serialised)
