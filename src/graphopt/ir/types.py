"""Dtypes (TensorFlow's names, as strings) and shapes (tuples with None for unknown)."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from graphopt.grouping import grouped
from graphopt.tfapi.lazy import Proto, tf

Shape: TypeAlias = tuple[int | None, ...] | None
"""None stands for an unknown rank."""

FLOATS = frozenset({"float16", "bfloat16", "float32", "float64"})
PRECISE_FLOATS = frozenset({"float32", "float64"})
INDEX_TYPES = frozenset({"int32", "int64"})
HANDLES = frozenset({"resource", "variant"})


@cache
def dtype_name(enum: int) -> str:
    try:
        return str(tf.as_dtype(enum).name)
    except TypeError:
        return "invalid"


@cache
def dtype_enum(name: str) -> int:
    return int(tf.as_dtype(name).as_datatype_enum)


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    scalar_type: type[np.generic] = tf.as_dtype(name).as_numpy_dtype
    return np.dtype(scalar_type)


def dtype_of(array: np.ndarray) -> str:
    return str(tf.as_dtype(array.dtype).name)


@cache
def item_bytes(dtype: str) -> int:
    """Bytes in one element; a pointer's worth for strings and handles."""
    return 8 if dtype in HANDLES or dtype in ("string", "invalid") else tf.as_dtype(dtype).size


def element_count(shape: Shape) -> int | None:
    if shape is None or None in shape:
        return None
    return math.prod(dim for dim in shape if dim is not None)


def byte_count(shape: Shape, dtype: str | None) -> float:
    """Infinite where either is not known."""
    count = element_count(shape)
    return math.inf if count is None or dtype is None else count * item_bytes(dtype)


def shape_from_proto(proto: Proto) -> Shape:
    if proto.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def shape_to_proto(shape: Shape) -> Proto:
    return tf.TensorShape(shape).as_proto()


def common_shape(first: Shape, second: Shape) -> Shape:
    """The most exact shape that describes both."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def shapes_compatible(first: Shape, second: Shape) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


def format_shape(shape: Shape) -> str:
    if shape is None:
        return "[*]"
    return "[" + ",".join("?" if dim is None else str(dim) for dim in shape) + "]"


_LISTED_SHAPES = 4


def format_shapes(by_name: Mapping[str, Shape]) -> str:
    """Of many, each kind of shape is given once, and only the first few."""
    if len(by_name) <= _LISTED_SHAPES:
        return ", ".join(f"{name} {format_shape(shape)}" for name, shape in by_name.items())
    groups = list(grouped(by_name, lambda name: format_shape(by_name[name])).items())
    parts = [
        f"{first} and {len(others)} more {shape}" if others else f"{first} {shape}"
        for shape, (first, *others) in groups[:_LISTED_SHAPES]
    ]
    rest = sum(len(names) for _, names in groups[_LISTED_SHAPES:])
    return ", ".join([*parts, f"and {rest} of other shapes"] if rest else parts)
