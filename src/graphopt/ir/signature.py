"""What a model takes and gives."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from graphopt.ir import types
from graphopt.ir.types import Shape
from graphopt.tfapi.lazy import Proto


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

    @classmethod
    def from_proto(cls, name: str, proto: Proto) -> "Signature":
        def flatten(infos: Mapping[str, Proto]) -> dict[str, TensorRef]:
            return dict(part for key in sorted(infos) for part in _components(key, infos[key]))

        return cls(name, flatten(proto.inputs), flatten(proto.outputs))


def _components(key: str, info: Proto) -> Iterator[tuple[str, TensorRef]]:
    dtype = types.dtype_name(info.dtype).removesuffix("_ref")
    shape = types.shape_from_proto(info.tensor_shape)
    if info.HasField("coo_sparse"):
        sparse, rank = info.coo_sparse, len(shape) if shape else None
        yield f"{key}/indices", TensorRef(sparse.indices_tensor_name, "int64", (None, rank))
        yield f"{key}/values", TensorRef(sparse.values_tensor_name, dtype, (None,))
        yield f"{key}/dense_shape", TensorRef(sparse.dense_shape_tensor_name, "int64", (rank,))
    elif info.HasField("composite_tensor"):
        for index, component in enumerate(info.composite_tensor.components):
            yield from _components(f"{key}/{index}", component)
    else:
        yield key, TensorRef(info.name, dtype, shape)
