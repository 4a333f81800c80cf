"""Facts about a primitive op's outputs, from facts about its inputs."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.evaluate import attr_key, evaluate, public_attrs
from graphopt.analysis.fact import SMALL, UNKNOWN, Constant, Entry, Fact
from graphopt.analysis.shape_rules import RULES
from graphopt.ir import Node, types
from graphopt.tfapi.shapes import Operand, ShapeFunctions

# Ops that only rearrange elements, and the inputs that hold those elements.
_DATA_INPUTS = {
    "Pack": slice(None),
    "ConcatV2": slice(-1),
    **dict.fromkeys(
        op_kinds.RESHAPES | op_kinds.ops("StridedSlice Slice Gather GatherV2 Unpack ReverseV2"),
        slice(1),
    ),
}
_KEEPS_BATCH = op_kinds.ops(
    "Conv2D Conv3D DepthwiseConv2dNative MaxPool AvgPool FusedBatchNorm FusedBatchNormV3 "
    "ResizeBilinear ResizeNearestNeighbor DepthToSpace SpaceToDepth"
)
_NUMBERS = types.FLOATS | types.INDEX_TYPES | {"bool", "uint8", "int8", "int16"}


class Inference:
    """Remembers TensorFlow's answers, since models repeat their layers."""

    def __init__(self) -> None:
        self._shape_functions = ShapeFunctions()
        self._shapes: dict[Hashable, list[Fact] | None] = {}
        self._values: dict[Hashable, list[np.ndarray] | None] = {}

    def outputs(self, node: Node, inputs: list[Fact], is_pure: bool) -> list[Fact]:
        rule = RULES.get(node.op)
        facts = rule(node, inputs) if rule else None
        if facts is None:
            facts = self._ask_tensorflow(node, inputs) or [UNKNOWN] * len(node.outputs)
            if node.op in _KEEPS_BATCH and (sizes := facts[0].sizes) and inputs[0].dims:
                facts = [Fact.of_dims((inputs[0].dims[0], *sizes[1:])), *facts[1:]]
        may_run = is_pure and not node.op.startswith("Xla")
        if not may_run or not inputs or not facts or facts[0].constant or facts[0].entries:
            return facts
        return self._with_values(node, inputs, facts) or facts

    def accepts(self, node: Node, inputs: list[Fact]) -> bool:
        """Whether the op's own shape function lets such inputs through."""
        return self._ask_tensorflow(node, inputs) is not None

    def _ask_tensorflow(self, node: Node, inputs: list[Fact]) -> list[Fact] | None:
        dtypes = [dtype.removesuffix("_ref") for dtype in node.output_dtypes or ()]
        operands = [
            _operand(value.dtype or "invalid", fact)
            for value, fact in zip(node.inputs, inputs, strict=True)
        ]
        key = (node.op, attr_key(node), *((d, s, _hashable(v)) for d, s, v in operands))
        if key not in self._shapes:
            shapes = self._shape_functions.infer(node.op, operands, public_attrs(node), dtypes)
            self._shapes[key] = None if shapes is None else [Fact(shape) for shape in shapes]
        return self._shapes[key]

    def _with_values(self, node: Node, inputs: list[Fact], facts: list[Fact]) -> list[Fact] | None:
        counts = [types.element_count(fact.shape) for fact in facts]
        if any(count is None or count > SMALL for count in counts):
            return None
        if not _NUMBERS.issuperset(node.output_dtypes or ["invalid"]):
            return None
        arrays = [array for fact in inputs if (array := fact.small) is not None]
        if len(arrays) == len(inputs):
            results = self._run(node, arrays)
            return [Fact.of_array(result) for result in results] if results else None
        if node.op in _DATA_INPUTS and node.output(0).dtype in types.INDEX_TYPES:
            return self._rearranged(node, inputs, facts)
        return None

    def _rearranged(self, node: Node, inputs: list[Fact], facts: list[Fact]) -> list[Fact] | None:
        """Run the kernel on the elements' positions, to see where each one lands."""
        dtype = node.output(0).dtype or ""
        pool: list[Entry] = []
        arrays = []
        data_slots = range(len(inputs))[_DATA_INPUTS[node.op]]
        for slot, fact in enumerate(inputs):
            if slot in data_slots and (elements := fact.elements) is not None:
                positions = np.arange(len(pool), len(pool) + len(elements), dtype=dtype)
                arrays.append(positions.reshape(-1 if fact.shape else ()))
                pool += elements
            elif slot not in data_slots and (array := fact.small) is not None:
                arrays.append(array)
            else:
                return None
        results = self._run(node, arrays)
        if results is None or any(result.ndim > 1 for result in results):
            return None
        return [
            replace(old, constant=new.constant, entries=new.entries)
            for old, result in zip(facts, results, strict=True)
            for new in [Fact.of_entries(tuple(pool[i] for i in result.flat), result.shape, dtype)]
        ]

    def _run(self, node: Node, arrays: list[np.ndarray]) -> list[np.ndarray] | None:
        key = (node.op, attr_key(node), *map(_hashable, arrays))
        if key not in self._values:
            self._values[key] = evaluate(node, arrays)
        return self._values[key]


def _operand(dtype: str, fact: Fact) -> Operand:
    dtype = dtype.removesuffix("_ref")
    if dtype in _NUMBERS and (array := fact.small) is not None:
        # Only Range and its like take their size from a floating-point value.
        if dtype in types.INDEX_TYPES or array.ndim == 0:
            return Operand(dtype, fact.shape, array)
    elif fact.entries and fact.shape:
        known = tuple(entry if isinstance(entry, int) else None for entry in fact.entries)
        return Operand(dtype, fact.shape, known)
    return Operand(dtype, fact.shape, None)


def _hashable(value: np.ndarray | Hashable) -> Hashable:
    return Constant(value) if isinstance(value, np.ndarray) else value
