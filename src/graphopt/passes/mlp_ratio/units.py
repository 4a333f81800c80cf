"""Follows a layer's hidden axis to every tensor and weight that has it, in every trace."""

from collections.abc import Iterator
from typing import NamedTuple

from graphopt.analysis import calls, op_kinds
from graphopt.ir import ARGUMENT, RESULT, Node, Value
from graphopt.passes.mlp_ratio import axes
from graphopt.passes.mlp_ratio.frames import CallFrame, Spot
from graphopt.passes.mlp_ratio.parameters import Parameter, Parameters


class Mark(NamedTuple):
    place: Spot
    axis: int


class Units:
    """All that must change together for an axis of `width` elements to change its size."""

    def __init__(
        self,
        parameters: Parameters,
        start: Mark,
        width: int,
        fetched: set[Value],
        only_served: bool,
    ) -> None:
        self.width = width
        self.marks: dict[Mark, int] = {}
        """With the number of times that the units repeat along the axis."""
        self.parameters: dict[Parameter, tuple[int, int]] = {}
        """With the axis, and that number."""
        self.sizes: dict[tuple[CallFrame, Node, axes.SizeElement], None] = {}
        self.flow: dict[Spot, set[Spot]] = {}
        """From each marked value to those computed from it."""
        self.products: dict[tuple[CallFrame, Node], None] = {}
        self.mixed: dict[Spot, Node] = {}
        self.problems: list[str] = []
        self._stored, self._fetched, self._only_served = parameters, fetched, only_served
        self._pending: list[Mark] = []
        self._add(start, 1)
        while self._pending:
            self._follow(self._pending.pop())

    def _add(self, mark: Mark, parts: int) -> None:
        frame, value = mark.place
        if self._only_served and not self._stored.frames.serves(frame, value.node):
            return
        shape = mark.place.shape
        size = shape[mark.axis] if shape is not None and mark.axis < len(shape) else None
        if self.marks.get(mark, parts) != parts or size not in (None, parts * self.width):
            self.problems.append(f"{value.node.name} holds more than the hidden units")
        elif mark not in self.marks:
            self.marks[mark] = parts
            self._pending.append(mark)

    def _follow(self, mark: Mark) -> None:
        (frame, value), parts = mark.place, self.marks[mark]
        node = value.node
        if value in self._fetched or node.name in frame.graph.fed:
            self.problems.append(f"the hidden units are an input or an output, at {node.name}")
        elif (parameter := self._stored.at(mark.place)) is not None:
            self._add_parameter(parameter, mark.axis, parts)
        elif node.op in op_kinds.VARIABLES:
            if self._stored.frames.serves(frame, node):
                self.problems.append(f"no single checkpoint entry holds {node.name}")
        else:
            self._cross(mark, node, len(node.inputs) + value.port)
        for reader, slot in frame.graph.uses(value):
            if not self._only_served or self._stored.frames.serves(frame, reader):
                self._cross(mark, reader, slot)

    def _add_parameter(self, parameter: Parameter, axis: int, parts: int) -> None:
        if parameter not in self.parameters:
            self.parameters[parameter] = axis, parts
            for place in self._stored.places(parameter):
                self._add(Mark(place, axis), parts)
            for slot in () if self._only_served else self._stored.slots(parameter):
                self._add_parameter(slot, axis, parts)
        elif self.parameters[parameter] != (axis, parts):
            self.problems.append(f"{self._stored.name(parameter)} has the hidden units twice")

    def _cross(self, mark: Mark, node: Node, end: int) -> None:
        """`end` counts the node's inputs, then its outputs."""
        frame, parts = mark.place.frame, self.marks[mark]
        if node.op in (ARGUMENT, RESULT) or frame.children.get(node):
            is_input = end < len(node.inputs)
            for place in _across_call(frame, node, end):
                self._add(Mark(place, mark.axis), parts)
                source, target = (mark.place, place) if is_input else (place, mark.place)
                self.flow.setdefault(source, set()).add(target)
            return
        ends = [*node.inputs, *node.outputs]
        facts = [frame.scope.of(value) for value in ends]
        link = axes.link(node, facts, end, mark.axis, parts, self.width)
        if link is None:
            self.problems.append(f"{node.op} {node.name} depends on the order or number of units")
            return
        if node.op in axes.PRODUCTS:
            self.products[frame, node] = None
        if link.mixes:
            self.mixed[mark.place] = node
        self.sizes.update(((frame, node, size), None) for size in link.sizes)
        for position, axis, repeats in link.axes:
            place = Spot(frame, ends[position])
            self._add(Mark(place, axis), repeats)
            if end < len(node.inputs) <= position:
                self.flow.setdefault(mark.place, set()).add(place)


def _across_call(frame: CallFrame, node: Node, end: int) -> Iterator[Spot]:
    """The values on the other side of a function's boundary."""
    if node.op in (ARGUMENT, RESULT):
        if frame.parent is None or frame.call is None:
            return
        is_entry = node.op == ARGUMENT
        index = (frame.graph.arguments if is_entry else frame.graph.results).index(node)
        node = frame.call
        frame = frame.parent
    else:
        is_entry = end < len(node.inputs)
        index = end - len(node.inputs) + (len(calls.operands(node)) if is_entry else 0)
    inner, is_loop = frame.children[node], node.op in op_kinds.LOOPS
    if is_entry or is_loop:
        yield Spot(frame, calls.operands(node)[index])
        yield from (Spot(body, body.graph.arguments[index].output()) for body in inner)
    if not is_entry or is_loop:
        yield Spot(frame, node.output(index))
        yield from (Spot(body, body.graph.results[index].inputs[0]) for body in inner[is_loop:])
