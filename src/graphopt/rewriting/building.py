"""Adds nodes to a graph in the way that one writes a formula."""

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphopt.analysis.evaluate import public_attrs
from graphopt.errors import PassError
from graphopt.ir import Graph, Node, Value, types

Operand: TypeAlias = Value | Sequence[Value] | float | np.ndarray
Size: TypeAlias = int | Value
"""A number where it is fixed, and an int32 scalar where it is not."""

_OPERATORS = {
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
}
_INHERITED = ("_XlaCompile", "_XlaScope", "_XlaSeparateCompiledGradients", "_XlaCluster")


class Builder:
    """New nodes are named after `near`, and take its device and its XLA tags."""

    def __init__(self, near: Node, graph: Graph | None = None) -> None:
        self.graph = near.graph if graph is None else graph
        self.added: list[Node] = []
        self.prefix = near.name.replace(" ", "_")
        self._near = near

    def node(self, op: str, *operands: Operand, **attrs: Any) -> Node:
        """Type and count attributes follow from the operands. A list input is one operand.

        A number or an array becomes a constant, of the type of the operands that must match it.
        """
        op_def = self.graph.op_def(op)
        if op_def is None or len(operands) != len(op_def.input_arg):
            raise PassError(f"{op} is not a registered op with {len(operands)} input(s).")
        inputs: list[Value] = []
        pairs = list(zip(op_def.input_arg, operands, strict=True))
        typed = {
            arg.type_attr: x.dtype for arg, x in pairs if isinstance(x, Value) and arg.type_attr
        }
        for arg, operand in pairs:
            if isinstance(operand, int | float | np.ndarray | np.generic):
                operand = self.const(operand, typed.get(arg.type_attr))
            values = [operand] if isinstance(operand, Value) else list(operand)
            dtypes = [(value.dtype or "invalid").removesuffix("_ref") for value in values]
            if arg.number_attr:
                attrs.setdefault(arg.number_attr, len(values))
            if arg.type_list_attr:
                attrs.setdefault(arg.type_list_attr, dtypes)
            elif arg.type_attr and dtypes:
                attrs.setdefault(arg.type_attr, dtypes[0])
            inputs += values
        return self._add(op, inputs, attrs)

    def op(self, op: str, *operands: Operand, **attrs: Any) -> Value:
        """The first output of a new node."""
        return self.node(op, *operands, **attrs).output()

    def like(self, original: Node, inputs: Sequence[Value] | None = None, **attrs: Any) -> Node:
        """A copy of `original`, with other inputs or attributes."""
        inputs = original.inputs if inputs is None else inputs
        return self._add(original.op, inputs, {**public_attrs(original), **attrs})

    def const(self, value: Any, dtype: str | None = None) -> Value:
        """Python integers become int32, and Python floats float32."""
        array = np.asarray(value)
        if dtype is None and not isinstance(value, np.ndarray | np.generic):
            is_integer = array.dtype.kind == "i" or array.size == 0
            dtype = "int32" if is_integer else "float32" if array.dtype.kind == "f" else None
        if dtype is not None:
            array = array.astype(types.numpy_dtype(dtype))
        return self._add("Const", [], {"value": array, "dtype": types.dtype_of(array)}).output()

    def vector(self, elements: Sequence[int | Value]) -> Value:
        """An int32 vector of numbers and int32 scalars."""
        if not any(isinstance(element, Value) for element in elements):
            return self.const(elements, "int32")
        return self.op("Pack", [self.cast(e, "int32") for e in elements])

    def size_of(self, value: Value, axis: int) -> Value:
        """The run-time size of an axis, as an int32 scalar."""
        begin, end = self.const([axis]), self.const([axis + 1])
        shape = self.op("Shape", value)
        return self.op("StridedSlice", shape, begin, end, self.const([1]), shrink_axis_mask=1)

    def reshape(self, value: Value, shape: Sequence[int | Value]) -> Value:
        return self.op("Reshape", value, self.vector(shape))

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        return self.op("Transpose", value, self.const(order, "int32"))

    def cast(self, value: Size, dtype: str) -> Value:
        if not isinstance(value, Value):
            return self.const(value, dtype)
        return value if value.dtype == dtype else self.op("Cast", value, DstT=dtype)

    def _add(self, op: str, inputs: Sequence[Value], attrs: Mapping[str, Any]) -> Node:
        near = self._near
        tags = {name: near.attrs[name] for name in _INHERITED if name in near.attrs}
        name = f"{self.prefix}/{op}"
        node = self.graph.add(op, name, inputs, {**tags, **attrs}, device=near.device)
        self.added.append(node)
        return node


def combine(build: Builder, op: str, first: Size, second: Size) -> Size:
    """Arithmetic on sizes, done now where they are fixed and in the graph where they are not."""
    if isinstance(first, int) and isinstance(second, int):
        return int(_OPERATORS[op](first, second))
    return build.op(op, first, second)


def transposed(build: Builder, x: Value, order: list[int]) -> Value:
    """Adds no node for an order that changes nothing."""
    return x if order == sorted(order) else build.transpose(x, order)


def sliced(build: Builder, x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
    """`start:stop:step` along one axis. A stop of 0 is the end."""
    earlier = (1 << axis) - 1
    bounds = map(build.const, ([0] * axis + [start], [0] * axis + [stop], [1] * axis + [step]))
    open_ends = earlier | (not stop) << axis
    return build.op("StridedSlice", x, *bounds, begin_mask=earlier, end_mask=open_ends)


def polynomial(build: Builder, x: Value, factors: Sequence[Any]) -> Value:
    """By Horner's rule. The highest power comes first."""
    result = build.const(factors[0], x.dtype)
    for factor in factors[1:]:
        result = build.op("Mul", result, x)
        result = build.op("AddV2", result, factor) if np.any(factor) else result
    return result


def shifted(
    build: Builder, x: Value, first_axis: int, window: Sequence[int], strides: Sequence[int]
) -> list[Value]:
    """For each position in a sliding window, in row-major order, the elements that it meets.

    The ends count back from the end of each axis, so any size fits.
    """
    slices = []
    for offset in itertools.product(*map(range, window)):
        ends = [0] * first_axis + [at + 1 - size for at, size in zip(offset, window, strict=True)]
        open_ends = sum(1 << axis for axis, end in enumerate(ends) if end == 0)
        bounds = ([0] * first_axis + [*offset], ends, [1] * first_axis + [*strides])
        slices.append(build.op("StridedSlice", x, *map(build.const, bounds), end_mask=open_ends))
    return slices


def total(build: Builder, terms: Sequence[Value]) -> Value:
    """A balanced tree, in which the additions do not all wait for one another."""
    if len(terms) == 1:
        return terms[0]
    middle = len(terms) // 2
    return build.op("AddV2", total(build, terms[:middle]), total(build, terms[middle:]))
