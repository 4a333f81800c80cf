"""The messages that XLA's ops keep, serialised, in their string attributes."""

from google.protobuf.unknown_fields import UnknownFieldSet

from graphopt.tfapi.lazy import LazyModule, Proto

_messages = LazyModule("tensorflow.compiler.xla.xla_data_pb2")


def dimension_numbers(kind: str, serialised: bytes) -> Proto:
    """`kind` is Dot, Convolution, Gather or Scatter."""
    return getattr(_messages, f"{kind}DimensionNumbers").FromString(serialised)


def has_batching(numbers: Proto) -> bool:
    """Of a gather or a scatter. An older TensorFlow has no name for these fields."""
    is_named = any(field.name.endswith("_batching_dims") for field, _ in numbers.ListFields())
    return is_named or len(UnknownFieldSet(numbers)) > 0
