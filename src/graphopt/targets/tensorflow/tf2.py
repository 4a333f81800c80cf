"""`tf.saved_model.load`, as Python programs use it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphopt.errors import reported
from graphopt.ir import Signature
from graphopt.targets.runner import Arrays, Loader
from graphopt.tfapi.lazy import tf

_SPARSE_PARTS = ("indices", "values", "dense_shape")


class Tf2Runner:
    def __init__(self, loader: Loader) -> None:
        with reported("tf.saved_model.load cannot load the model"):
            self.loaded = tf.saved_model.load(str(loader.path), tags=list(loader.tags))

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        with reported("The model fails under tf.saved_model.load"):
            outputs = self.loaded.signatures[signature.name](**to_tensors(feeds))
            return to_arrays(outputs)

    def close(self) -> None:
        self.loaded = None


def to_tensors(feeds: Mapping[str, np.ndarray]) -> dict[str, Any]:
    tensors = {name: tf.constant(array) for name, array in feeds.items()}
    for stem in [name.removesuffix("/indices") for name in feeds if name.endswith("/indices")]:
        if all(f"{stem}/{part}" in tensors for part in _SPARSE_PARTS):
            parts = [tensors.pop(f"{stem}/{part}") for part in _SPARSE_PARTS]
            tensors[stem] = tf.SparseTensor(*parts)
    return tensors


def to_arrays(outputs: Mapping[str, Any]) -> Arrays:
    flat = {}
    for name, value in outputs.items():
        if isinstance(value, tf.SparseTensor):
            flat.update({f"{name}/{part}": getattr(value, part) for part in _SPARSE_PARTS})
        elif isinstance(value, tf.Tensor):
            flat[name] = value
        else:
            parts = tf.nest.flatten(value, expand_composites=True)
            flat.update({f"{name}/{index}": part for index, part in enumerate(parts)})
    return {
        name: np.asarray(tensor.numpy(), object if tensor.dtype == tf.string else None)
        for name, tensor in flat.items()
    }
