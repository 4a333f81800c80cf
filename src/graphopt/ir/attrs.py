"""Conversion between AttrValue protos and plain Python values."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graphopt.errors import InputError
from graphopt.ir import types
from graphopt.limits import MAX_CONSTANT_BYTES, MIB
from graphopt.tfapi.lazy import Proto, attr_value_pb2, tf


def tensor_bytes(tensor: Proto) -> int:
    """Size of a TensorProto in memory, which a repeated value makes larger than on disk."""
    count = types.element_count(types.shape_from_proto(tensor.tensor_shape)) or 0
    return count * types.item_bytes(types.dtype_name(tensor.dtype))


def decode_tensor(tensor: Proto) -> np.ndarray:
    if tensor_bytes(tensor) > MAX_CONSTANT_BYTES:
        raise InputError(
            f"A constant expands to {tensor_bytes(tensor) // MIB} MiB, over the limit of "
            f"{MAX_CONSTANT_BYTES // MIB} MiB. Store it as a variable instead."
        )
    return np.asarray(tf.make_ndarray(tensor))


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda raw: raw.decode("utf-8", "surrogateescape"),
    "i": int,
    "f": float,
    "b": bool,
    "type": types.dtype_name,
    "shape": types.shape_from_proto,
    "tensor": decode_tensor,
    "func": lambda func: func.name,
}

_ENCODERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "string": ("s", lambda text: text.encode("utf-8", "surrogateescape")),
    "int": ("i", int),
    "float": ("f", float),
    "bool": ("b", bool),
    "type": ("type", types.dtype_enum),
    "shape": ("shape", types.shape_to_proto),
    "tensor": ("tensor", lambda array: tf.make_tensor_proto(array)),
    "func": ("func", lambda name: attr_value_pb2.NameAttrList(name=name)),
}


def decode(attr: Proto) -> Any:
    """Strings, dtypes and function names become str, shapes tuples, and tensors arrays."""
    field = attr.WhichOneof("value")
    if field == "list":
        for descriptor, items in attr.list.ListFields():
            return [_DECODERS[descriptor.name](item) for item in items]
        return []
    return _DECODERS[field](getattr(attr, field)) if field in _DECODERS else None


def encode(value: Any, kind: str | None = None) -> Proto:
    """`kind` is an OpDef attribute type such as `list(int)`; without it the value decides."""
    attr_value = attr_value_pb2.AttrValue
    if isinstance(value, attr_value):
        return value
    kind = kind or _kind_of(value)
    if kind.startswith("list("):
        field, convert = _ENCODERS[kind[5:-1]]
        return attr_value(list=attr_value.ListValue(**{field: [convert(v) for v in value]}))
    field, convert = _ENCODERS[kind]
    return attr_value(**{field: convert(value)})


def _kind_of(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"list({_kind_of(value[0]) if value else 'int'})"
    kinds = {bool: "bool", int: "int", float: "float", str: "string", np.ndarray: "tensor"}
    return kinds[type(value)]


def function_names(attr: Proto) -> Iterator[str]:
    """Every function that the attribute names, at any depth."""
    field = attr.WhichOneof("value")
    for func in [attr.func] if field == "func" else attr.list.func if field == "list" else ():
        yield func.name
        for inner in func.attr.values():
            yield from function_names(inner)
