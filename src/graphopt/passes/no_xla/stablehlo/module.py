"""A StableHLO module as plain data, read by MLIR's own bindings."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from graphopt.errors import summarise
from graphopt.ir import types
from graphopt.rewriting.rewriter import DeclinedError

_NO_READER = (
    "reading StableHLO needs jaxlib, which is in the extra `jax`. Install it with "
    "`pip install '.[jax]'` in graphopt's clone, or `pip install jaxlib`"
)
_DTYPES = {
    "i1": "bool",
    "bf16": "bfloat16",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{sign}i{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
# The bindings give NumPy no view of these, so StableHLO's interpreter turns them into others.
_UNVIEWABLE = {
    "bf16": (["convert"], "f32"),
    "complex<f32>": (["real", "imag"], "f32"),
    "complex<f64>": (["real", "imag"], "f64"),
}
_NUMBERS = ("Conv", "Dot", "Gather", "Scatter")
_CHOICES = ("ComparisonDirection", "ComparisonType", "FftType")


@dataclass(eq=False)
class Slot:
    """An operation's result, or a region's argument."""

    type: str
    """A dtype, or MLIR's words for a type that TensorFlow lacks."""
    shape: tuple[int | None, ...]
    producer: Operation | None = None
    readers: list[Operation] = field(default_factory=list)

    @property
    def is_tensor(self) -> bool:
        return self.type in _DTYPES.values()


class Region(NamedTuple):
    arguments: Sequence[Slot]
    operations: Sequence[Operation]
    results: Sequence[Slot]


@dataclass(eq=False)
class Operation:
    name: str
    """Without `stablehlo.`"""
    operands: Sequence[Slot]
    attrs: Mapping[str, Any]
    regions: Sequence[Region]
    layer: str
    """The scopes that the model's author named, if the module keeps them."""
    results: list[Slot] = field(default_factory=list)


@lru_cache(maxsize=4)
def read_module(artifact: bytes) -> Mapping[str, Region]:
    """Its functions by name. Raises DeclinedError."""
    if importlib.util.find_spec("jaxlib") is None:
        raise DeclinedError(_NO_READER)
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import chlo, sdy, stablehlo

    with ir.Context() as context, ir.Location.unknown():
        for dialect in (stablehlo, chlo, sdy):
            dialect.register_dialect(context)
        context.attach_diagnostic_handler(lambda _: True)
        try:
            module = stablehlo.deserialize_portable_artifact(context, artifact)
        except (ValueError, ir.MLIRError) as error:
            raise DeclinedError(
                f"jaxlib cannot read the module ({summarise(error)}); a newer jaxlib may"
            ) from error
        return _Reader(ir, stablehlo).functions(module)


class _Reader:
    def __init__(self, ir: Any, stablehlo: Any) -> None:
        self._ir, self._stablehlo = ir, stablehlo
        self._slots: dict[Any, Slot] = {}

    def functions(self, module: Any) -> dict[str, Region]:
        found = (op for op in module.body.operations if op.operation.name == "func.func")
        return {f.attributes["sym_name"].value: self._region(f.regions[0]) for f in found}

    def _region(self, region: Any) -> Region:
        (block,) = region.blocks
        arguments = [self._slot(argument) for argument in block.arguments]
        *operations, end = (self._operation(op.operation) for op in block.operations)
        return Region(arguments, operations, end.operands)

    def _operation(self, op: Any) -> Operation:
        found = Operation(
            op.name.removeprefix("stablehlo."),
            [self._slots[operand] for operand in op.operands],
            self._attributes(op),
            [self._region(region) for region in op.regions],
            _layer(getattr(op.location, "name_str", "")),
        )
        for operand in found.operands:
            operand.readers.append(found)
        found.results += [self._slot(result, found) for result in op.results]
        return found

    def _slot(self, value: Any, producer: Operation | None = None) -> Slot:
        kind, shape = value.type, []
        if isinstance(kind, self._ir.RankedTensorType):
            kind, shape = kind.element_type, [size if size >= 0 else None for size in kind.shape]
        self._slots[value] = Slot(_DTYPES.get(str(kind), str(kind)), tuple(shape), producer)
        return self._slots[value]

    def _attributes(self, op: Any) -> dict[str, Any]:
        is_constant = op.name.endswith(".constant")
        if is_constant and (kind := str(op.result.type.element_type)) in _UNVIEWABLE:
            steps, element_type = _UNVIEWABLE[kind]
            parts = [self._evaluated(op, step, element_type) for step in steps]
            array = np.empty(parts[0].shape, types.numpy_dtype(_DTYPES[kind]))
            for part, view in zip(parts, (array.real, array.imag), strict=False):
                view[...] = part
            return {"value": array}
        return {name: self._attribute(op.attributes[name]) for name in op.attributes}

    def _evaluated(self, constant: Any, step: str, element_type: str) -> np.ndarray:
        ir = self._ir
        result = ir.RankedTensorType.get(constant.result.type.shape, ir.Type.parse(element_type))
        module = ir.Module.parse(f"func.func private @main() -> {result}")
        with ir.InsertionPoint(module.body.operations[0].regions[0].blocks.append()):
            turned = ir.Operation.create(f"stablehlo.{step}", [result], [constant.clone().result])
            ir.Operation.create("func.return", operands=[turned.result])
        return np.array(self._stablehlo.eval_module(module, [])[0])

    def _attribute(self, attr: Any) -> Any:
        ir, stablehlo = self._ir, self._stablehlo
        if isinstance(attr, ir.DenseElementsAttr):
            return self._array(attr)
        if isinstance(attr, ir.DictAttr):
            return {named.name: self._attribute(named.attr) for named in attr}
        if isinstance(attr, ir.ArrayAttr):
            return [self._attribute(item) for item in attr]
        if isinstance(attr, ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
            return list(attr)
        if isinstance(attr, ir.StringAttr):
            return attr.value_bytes.decode(errors="replace")
        if hasattr(attr, "value"):
            return attr.value
        for kind in (getattr(stablehlo, f"{name}Attr") for name in _CHOICES):
            if kind.isinstance(attr):
                return kind(attr).value
        for kind in (getattr(stablehlo, f"{name}DimensionNumbers") for name in _NUMBERS):
            if kind.isinstance(attr):
                names = (name for name in dir(kind) if re.search("_(dim|map)", name))
                return SimpleNamespace(**{name: getattr(kind(attr), name) for name in names})
        return None

    def _array(self, attr: Any) -> np.ndarray | None:
        """One value that fills a tensor stays one value."""
        dtype = _DTYPES.get(str(attr.type.element_type))
        if dtype is None:
            return None
        if 0 in attr.type.shape:
            return np.zeros(attr.type.shape, types.numpy_dtype(dtype))
        view = np.asarray(attr)
        array = np.array(view.flat[0] if attr.is_splat else view, types.numpy_dtype(dtype))
        return np.broadcast_to(array, attr.type.shape)


def _layer(name: str) -> str:
    """From such as `jit(serve)/encoder/dense/dot_general`."""
    scopes = (scope for scope in name.split("/")[:-1] if "(" not in scope)
    return "/".join(filter(None, (re.sub(r"[^A-Za-z0-9_.]+", "_", s).strip("_") for s in scopes)))
