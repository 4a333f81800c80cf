"""A checkpoint's values, read on demand."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graphopt.errors import InputError
from graphopt.ir import types
from graphopt.tfapi.lazy import tf

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


class Weights:
    """Maps checkpoint keys to arrays. Assignments stay in memory until the model is saved."""

    def __init__(self, prefix: Path | None = None) -> None:
        self.prefix = prefix
        self.changed: dict[str, np.ndarray] = {}
        self.removed: set[str] = set()

    @cached_property
    def _reader(self) -> Any:
        return tf.compat.v1.train.NewCheckpointReader(str(self.prefix))

    @cached_property
    def _stored(self) -> dict[str, list[int]]:
        return self._reader.get_variable_to_shape_map() if self.prefix else {}

    def keys(self) -> list[str]:
        return sorted({*self._stored, *self.changed} - self.removed)

    def shape(self, key: str) -> tuple[int, ...]:
        return self.changed[key].shape if key in self.changed else tuple(self._stored[key])

    @cached_property
    def _stored_dtypes(self) -> dict[str, Any]:
        return self._reader.get_variable_to_dtype_map() if self.prefix else {}

    def dtype(self, key: str) -> str:
        found = self.changed[key].dtype if key in self.changed else self._stored_dtypes[key]
        return str(tf.as_dtype(found).name)

    def stored_bytes(self, key: str) -> int:
        return math.prod(self.shape(key)) * types.item_bytes(self.dtype(key))

    def __contains__(self, key: str) -> bool:
        return key not in self.removed and (key in self.changed or key in self._stored)

    def __getitem__(self, key: str) -> np.ndarray:
        if key in self.changed:
            return self.changed[key]
        if key not in self:
            raise KeyError(key)
        try:
            value = self._reader.get_tensor(key)
        except (tf.errors.OpError, IndexError, RuntimeError) as error:
            raise InputError(
                f"Cannot read {key} from the checkpoint {self.prefix}: {error}. "
                "Copy or export the model again."
            ) from error
        return np.asarray(value, dtype=object if isinstance(value, bytes) else None)

    def __setitem__(self, key: str, value: np.ndarray) -> None:
        self.changed[key] = np.asarray(value)
        self.removed.discard(key)

    def __delitem__(self, key: str) -> None:
        self.changed.pop(key, None)
        self.removed.add(key)

    def copy(self) -> "Weights":
        clone = Weights(self.prefix)
        clone.changed, clone.removed = dict(self.changed), set(self.removed)
        return clone
