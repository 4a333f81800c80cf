"""The benchmark models, exported on demand. Importing this package does not import TensorFlow."""

from benchmarks.zoo.catalog import CORE, EXTRAS, ZOO
from benchmarks.zoo.store import ensure, inputs

__all__ = ["CORE", "EXTRAS", "ZOO", "ensure", "inputs"]
