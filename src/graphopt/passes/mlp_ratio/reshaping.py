"""Brings the graphs, and every shape that the file records, in line with the new widths."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np

from graphopt.analysis import calls
from graphopt.ir import Graph, Node, Program, Value, types
from graphopt.ir.custom_gradients import registered_gradients
from graphopt.ir.recorded import forget_size, record_size
from graphopt.passes.mlp_ratio.blocks import Block
from graphopt.passes.mlp_ratio.frames import CallFrame
from graphopt.passes.mlp_ratio.parameters import Parameters
from graphopt.rewriting import PassContext
from graphopt.rewriting.building import Builder
from graphopt.rewriting.cleanup import drop_unread
from graphopt.rewriting.replacing import add_waits
from graphopt.rewriting.specialising import retarget


@dataclass
class _Edits:
    """By node name, so that they apply to a copy of the graph as well."""

    axes: dict[tuple[str, int], int] = field(default_factory=dict)
    """The new size, for a tensor and an axis."""
    elements: dict[tuple[str, int, int], int] = field(default_factory=dict)
    """The new value, for a node, an input slot and an index in that input."""


def reshape_graphs(
    context: PassContext, parameters: Parameters, widths: Mapping[Block, int]
) -> None:
    program, frames = context.program, parameters.frames
    edits = {frame: _Edits() for frame in frames.all}
    for block, width in widths.items():
        for ((frame, value), axis), parts in block.units.marks.items():
            edits[frame].axes[value.name, axis] = parts * width
            if calls.has_custom_gradient(value.node):
                gradient = registered_gradients(program).get(value.node.attr("_gradient_op_type"))
                for function in context.facts.calls.below([gradient] if gradient else []):
                    forget_size(program, function, parts * block.width)
        for frame, node, size in block.units.sizes:
            edits[frame].elements[node.name, size.slot, size.element] = size.multiple * width
    versions = _versions(program, frames.all, edits)
    # Copies go first, since they take their facts from the unchanged original.
    for graph, frame in reversed({graph: frame for frame, graph in versions.items()}.items()):
        for call, inner in frame.children.items():
            for child in inner:
                retarget(graph[call.name], child.graph, versions[child])
        for (tensor, axis), new_size in edits[frame].axes.items():
            record_size(program, graph.value(tensor), axis, new_size)
        _set_elements(context, graph, frame, edits[frame])


def _versions(
    program: Program, frames: list[CallFrame], edits: dict[CallFrame, _Edits]
) -> dict[CallFrame, Graph]:
    """A graph for each frame. A function is copied only where its frames need different edits."""
    kinds: dict[Hashable, int] = {}
    kind_of: dict[CallFrame, int] = {}
    for frame in reversed(frames):
        own = edits[frame]
        inner = tuple(kind_of[child] for group in frame.children.values() for child in group)
        kind = frame.graph, frozenset(own.axes.items()), frozenset(own.elements.items()), inner
        kind_of[frame] = kinds.setdefault(kind, len(kinds))
    graphs: dict[int, Graph] = {}
    taken: set[Graph] = set()
    for frame in frames:  # The roots come first, and so keep the names that loaders use.
        if kind_of[frame] not in graphs:
            graph = frame.graph
            graphs[kind_of[frame]] = program.clone_function(graph) if graph in taken else graph
            taken.add(graph)
    return {frame: graphs[kind_of[frame]] for frame in frames}


def _set_elements(context: PassContext, graph: Graph, frame: CallFrame, edits: _Edits) -> None:
    if not edits.elements:
        return
    lengths = {
        value.name: types.element_count(frame.scope.shape(frame.graph.value(value.name)))
        for node in graph.find("ConcatV2")
        for value in node.inputs
        if value.dtype in types.INDEX_TYPES
    }
    replaced = []
    for (name, slot, index), number in edits.elements.items():
        node = graph[name]
        source = node.inputs[slot].node
        if source.op == "Shape" and (source.inputs[0].name, index) in edits.axes:
            continue
        replaced.append(source)
        graph.set_input(node, slot, _with_element(node.inputs[slot], index, number, lengths))
    drop_unread(context, replaced)


def _with_element(
    vector: Value, index: int, number: int, lengths: Mapping[str, int | None]
) -> Value:
    """A copy with one element replaced. It keeps its form, for later passes to recognise."""
    joins = []
    while found := _piece_with(vector.node, index, lengths):
        slot, index = found
        joins.append((vector.node, slot))
        vector = vector.node.inputs[slot]
    vector = _updated(vector, index, number)
    for concat, slot in reversed(joins):
        inputs = concat.inputs
        inputs[slot] = vector
        vector = Builder(concat).like(concat, inputs).output()
    return vector


def _piece_with(
    node: Node, index: int, lengths: Mapping[str, int | None]
) -> tuple[int, int] | None:
    """The input of a ConcatV2 that holds an element, and its index there."""
    for slot, piece in enumerate(node.inputs[:-1] if node.op == "ConcatV2" else ()):
        if (length := lengths.get(piece.name)) is None:
            break
        if index < length:
            return slot, index
        index -= length
    return None


def _updated(vector: Value, index: int, number: int) -> Value:
    node, build = vector.node, Builder(vector.node)
    inputs = node.inputs
    if node.op == "Const":
        array = np.array(node.attr("value"))
        array.flat[index] = number
        twin = build.const(array)
        add_waits(node.control_inputs, [twin.node])  # They place a constant inside a v1 loop.
        return twin
    if node.op == "Pack":
        inputs[index] = _anchored(build.const(number, vector.dtype), inputs[index])
        return build.like(node, inputs).output()
    where, what = build.const([[index]]), build.const([number], vector.dtype)
    return build.op(
        "TensorScatterUpdate", vector, _anchored(where, vector), _anchored(what, vector)
    )


def _anchored(constant: Value, beside: Value) -> Value:
    """Inside a v1 loop, a constant needs an edge that places it in the loop."""
    graph = constant.node.graph
    if graph.find("Enter"):
        graph.add_control(beside.node, constant.node)
    return constant
