"""What can differ between two calls whose inputs have the same shapes.

XLA compiles a program for each combination of shapes, and of the values that decide shapes.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from enum import IntFlag
from functools import reduce
from operator import or_

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.facts import Facts
from graphopt.analysis.loops import Loop, probed
from graphopt.ir import Graph, Node, Value, types
from graphopt.ir.traversal import behind_identities, topological_order


class Varies(IntFlag):
    NEVER = 0
    WITH_DATA = 1
    WITH_STEP = 2
    """It is computed from the variables of a loop around it."""
    IN_SHAPE = 4


# TensorFlow's op definitions give these names to the inputs that XLA needs while it compiles.
_STRUCTURAL_INPUTS = op_kinds.ops(
    "alg algorithm axis begin block_shape concat_dim crops delta depth dim dimension dims "
    "element_shape end fft_length filter_sizes input_sizes k ksize lengths limit max_num_elements "
    "max_output_size multiples num num_cols num_elements num_rows num_samples num_segments "
    "orig_input_shape output_shape padding_value paddings perm reduction_indices s0 s1 shape "
    "size size_indices size_splits slice_sizes split_dim start strides"
)
_READS_ONLY_SHAPE = op_kinds.SHAPE_ONLY | op_kinds.ops(
    "VariableShape TensorListLength TensorListElementShape"
)
_SIZED_BY_DATA = re.compile(
    "Where|Unique|DynamicPartition|ListDiff|NonMax|Bincount|Decode|Parse|Ragged|^Sparse|Unicode|"
    "StringSplit|NGrams|^Segment|PyFunc|TensorListPushBack|TensorArray(Gather|Concat)|CTC|Dequeue"
)
_ONE_ROW_PER_EXAMPLE = op_kinds.ops("RaggedTensorToTensor SparseToDense ParseExampleV2")


def structural_slots(node: Node) -> dict[int, str]:
    """The inputs that XLA needs as constants, with their names."""
    op_def, slots, slot = node.op_def, {}, 0
    for arg in op_def.input_arg if op_def else ():
        count = node.arg_count(arg)
        if arg.name in _STRUCTURAL_INPUTS or (arg.name == "indices" and "Stitch" in node.op):
            slots.update(dict.fromkeys(range(slot, slot + count), arg.name))
        slot += count
    return slots


def combined(flags: Iterable[Varies]) -> Varies:
    return reduce(or_, flags, Varies.NEVER)


class Variability:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._flows: dict[tuple[Graph, tuple[Varies, ...]], Flow] = {}

    def flow(self, graph: Graph, arguments: Sequence[Varies] | None = None) -> Flow:
        """By default the arguments are data of a steady shape."""
        given = [Varies.WITH_DATA] * len(graph.arguments) if arguments is None else arguments
        key = graph, tuple(given)
        if key not in self._flows:
            self._flows[key] = Flow(self, *key)
        return self._flows[key]


class Flow:
    """How each value of one graph varies, for one description of its arguments."""

    def __init__(self, owner: Variability, graph: Graph, arguments: tuple[Varies, ...]) -> None:
        self.graph = graph
        self.arguments = arguments
        self.scope = owner.facts.scope(graph)
        self._owner = owner
        self._loops: dict[Node, Loop | None] = {}
        self._flags = {n.output(): f for n, f in zip(graph.arguments, arguments, strict=True)}
        for node in topological_order(graph):
            if node.outputs and node.output() not in self._flags:
                for value, flags in zip(node.outputs, self._outputs(node), strict=False):
                    self._flags[value] = self._narrowed(value, flags) if flags else flags

    def of(self, value: Value) -> Varies:
        is_custom = value.node.output_dtypes is None
        return self._flags.get(value, Varies.WITH_DATA | (Varies.IN_SHAPE * is_custom))

    @property
    def results(self) -> list[Varies]:
        return [self.of(result.inputs[0]) for result in self.graph.results]

    def loop(self, node: Node) -> Loop | None:
        if node not in self._loops:
            self._loops[node] = Loop.at(self.scope, node)
        return self._loops[node]

    def enter(self, node: Node) -> list[Flow]:
        """The flows in the bodies of a call, a branch or a loop."""
        functions = [scope.graph for scope in self.scope.enter(node)]
        passed = [self.of(value) for value in calls.operands(node)]
        if loop := self.loop(node):
            for index in set(range(len(passed))) - loop.invariants:
                grows = Varies.IN_SHAPE * (index in loop.reshaped)
                passed[index] = Varies.WITH_STEP | grows | (passed[index] & Varies.IN_SHAPE)
        return [self._owner.flow(function, passed) for function in functions]

    def branches_agree(self, node: Node) -> bool:
        """Whether every branch is seen to give the same shapes."""
        shapes = {
            tuple(fact.shape for fact in probed(scope, 2).results)
            for scope in self.scope.enter(node)
        }
        return len(shapes) == 1 and None not in map(types.element_count, shapes.pop())

    def moves_window(self, node: Node) -> bool:
        """Whether the node is a slice of which only the position varies, not the size."""
        if node.op == "Slice":
            size = node.inputs[2]
            known = self.scope.of(size).elements
            return not self.of(size) and known is not None and -1 not in known
        if node.op != "StridedSlice" or self.of(node.inputs[3]):
            return False
        dropped = node.attr("shrink_axis_mask")
        for bound, mask in zip(node.inputs[1:3], ("begin_mask", "end_mask"), strict=True):
            source = behind_identities(bound).node
            count = types.element_count(self.scope.shape(bound))
            parts = source.inputs if source.op == "Pack" else [bound] * (count or 64)
            harmless = dropped | node.attr(mask)
            if any(self.of(part) and not harmless >> at & 1 for at, part in enumerate(parts)):
                return False
        return True

    def _outputs(self, node: Node) -> list[Varies]:
        facts, count = self._owner.facts, len(node.outputs)
        if node.name in self.graph.fed:
            return [Varies.WITH_DATA] * count
        if calls.bodies(facts.program, node) and (inner := self.enter(node)):
            return self._returned(node, inner)
        inputs = [self.of(value) for value in node.inputs]
        if node.op == "IdentityN":
            return inputs
        flags = combined(inputs)
        if node.op in _READS_ONLY_SHAPE and Varies.IN_SHAPE not in flags:
            return [Varies.NEVER] * count
        if facts.effects.of(node) is not Effect.NONE or node.op in op_kinds.MERGES:
            flags |= Varies.WITH_DATA
        if flags and (
            _SIZED_BY_DATA.search(node.op)
            or (any(inputs[s] for s in structural_slots(node)) and not self.moves_window(node))
        ):
            flags |= Varies.IN_SHAPE
        return [flags] * count

    def _returned(self, node: Node, inner: list[Flow]) -> list[Varies]:
        if loop := self.loop(node):
            body = inner[1]
            return [
                flags
                if index in loop.invariants
                else Varies.WITH_DATA | ((flags | result) & Varies.IN_SHAPE)
                for index, (flags, result) in enumerate(
                    zip(body.arguments, body.results, strict=True)
                )
            ]
        choice = self.of(node.inputs[0]) if node.op in op_kinds.BRANCHES else Varies.NEVER
        if choice and not self.branches_agree(node):
            choice |= Varies.IN_SHAPE
        results = zip(*(flow.results for flow in inner), strict=False)
        return [combined(options) | choice for options in results]

    def _narrowed(self, value: Value, flags: Varies) -> Varies:
        """Drop what the static facts rule out."""
        if value.dtype in types.INDEX_TYPES and self.scope.of(value).constant is not None:
            return Varies.NEVER
        if Varies.IN_SHAPE in flags and value.dtype != "variant":
            shape = self.scope.shape(value)
            if shape and value.node.op in _ONE_ROW_PER_EXAMPLE and len(shape) > 1:
                shape = shape[1:]
            if types.element_count(shape) is not None:
                return (flags & ~Varies.IN_SHAPE) or Varies.WITH_DATA
        return flags
