"""TensorFlow's SavedModel fingerprint."""

from pathlib import Path

from graphopt.tfapi.lazy import LazyModule

_fingerprinting = LazyModule("tensorflow.python.saved_model.fingerprinting_utils")


def write_fingerprint(directory: Path) -> None:
    _fingerprinting.write_fingerprint(str(directory))
