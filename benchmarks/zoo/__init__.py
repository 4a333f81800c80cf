"""The benchmark models, exported on demand. Importing this package does not import TensorFlow."""

from benchmarks.zoo.catalog import EXTRAS, ZOO
from benchmarks.zoo.store import ensure, inputs

__all__ = ["EXTRAS", "ZOO", "ensure", "inputs"]
