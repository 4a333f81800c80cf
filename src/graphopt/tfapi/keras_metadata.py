"""The message in which Keras 2 records a SavedModel's layers."""

from graphopt.tfapi.lazy import LazyModule, Proto

_messages = LazyModule("tensorflow.python.keras.protobuf.saved_metadata_pb2")


def parse_keras_metadata(data: bytes) -> Proto:
    return _messages.SavedMetadata.FromString(data)
