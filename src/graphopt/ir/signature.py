"""What a model takes and gives."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from graphopt.errors import InputError
from graphopt.ir import types
from graphopt.ir.types import Shape
from graphopt.tfapi.lazy import Proto

_ANY_SIZE = ("?", "-1", "None")


@dataclass(frozen=True)
class TensorRef:
    """A tensor of the main graph, such as `x:0`."""

    tensor: str
    dtype: str
    shape: Shape

    @property
    def node_name(self) -> str:
        return self.tensor.partition(":")[0]


@dataclass(frozen=True)
class Signature:
    """One way to call a model. A sparse tensor `s` is `s/indices`, `s/values`, `s/dense_shape`."""

    name: str
    inputs: Mapping[str, TensorRef]
    outputs: Mapping[str, TensorRef]
    setup: tuple[tuple[str, ...], ...] = field(default=())
    """Groups of ops to run, in order, before the first call."""

    @property
    def refs(self) -> list[TensorRef]:
        return [*self.inputs.values(), *self.outputs.values()]

    @classmethod
    def from_proto(cls, name: str, proto: Proto) -> "Signature":
        def flatten(infos: Mapping[str, Proto]) -> dict[str, TensorRef]:
            return dict(part for key in sorted(infos) for part in components(key, infos[key]))

        return cls(name, flatten(proto.inputs), flatten(proto.outputs))


def components(key: str, info: Proto) -> Iterator[tuple[str, TensorRef]]:
    dtype = types.dtype_name(info.dtype).removesuffix("_ref")
    shape = types.shape_from_proto(info.tensor_shape)
    if info.HasField("coo_sparse"):
        sparse, rank = info.coo_sparse, len(shape) if shape else None
        yield f"{key}/indices", TensorRef(sparse.indices_tensor_name, "int64", (None, rank))
        yield f"{key}/values", TensorRef(sparse.values_tensor_name, dtype, (None,))
        yield f"{key}/dense_shape", TensorRef(sparse.dense_shape_tensor_name, "int64", (rank,))
    elif info.HasField("composite_tensor"):
        for index, component in enumerate(info.composite_tensor.components):
            yield from components(f"{key}/{index}", component)
    else:
        yield key, TensorRef(info.name, dtype, shape)


def find_input(signature: Signature, name: str) -> str:
    """The key of the input that `name` means: the key itself, or the tensor's or node's name."""
    if name in signature.inputs:
        return name
    for key, ref in signature.inputs.items():
        if name in (ref.tensor, ref.tensor.removesuffix(":0"), f"{ref.tensor}:0", f"{key}:0"):
            return key
    listed = ", ".join(signature.inputs) or "(none)"
    raise InputError(f"The model has no input named {name}. Its inputs are: {listed}.")


def node_name_for(key: str) -> str:
    """The nearest name that TensorFlow allows a node."""
    return re.sub(r"^(?=[^A-Za-z0-9.])", "x", re.sub(r"[^A-Za-z0-9_./-]", "_", key))


def parse_shape(text: str) -> tuple[int | None, ...]:
    """Reads `1,224,224,3` or `1x224x224x3`. `?`, `-1` and `None` stand for any size."""
    listed = text.strip("[]() ")
    sizes = [size.strip() for size in re.split("[,x]", listed.rstrip(","))] if listed else []
    if not all(size in _ANY_SIZE or size.isdecimal() for size in sizes):
        raise InputError(f"Cannot read the shape {text}. Write it like 1,224,224,3 or ?,128.")
    return tuple(None if size in _ANY_SIZE else int(size) for size in sizes)
