"""Weights, whether they are checkpoint entries or constants, and where frames meet them."""

import math
import re
from functools import cached_property
from typing import TypeAlias

import numpy as np

from graphopt.analysis import calls, op_kinds
from graphopt.grouping import grouped
from graphopt.ir import ARGUMENT, Node, types
from graphopt.passes.mlp_ratio.frames import Frames, Spot
from graphopt.rewriting import PassContext
from graphopt.rewriting.replacing import add_waits

Parameter: TypeAlias = str | Node
"""A checkpoint key, or a Const."""


class Parameters:
    def __init__(self, context: PassContext) -> None:
        self._program = program = context.program
        _unshare_vectors(context)
        self.frames = Frames(context)
        self._variables = variables = context.facts.variables
        self._at: dict[Spot, Parameter] = {
            Spot(self.frames.main, node.output()): key for node, key in variables.keys.items()
        }
        objects = program.meta.object_graph_def.nodes
        for root in self.frames.roots[1:]:
            for argument, index in variables.bound_objects(root.graph).items():
                constants = program.main_nodes(objects[index].constant.operation)
                if found := variables.object_keys.get(index) or next(iter(constants), None):
                    self._at[Spot(root, argument.output())] = found
        self._places = grouped(self._at, self._at.__getitem__)

    def at(self, place: Spot) -> Parameter | None:
        return place.value.node if place.value.node.op == "Const" else self._at.get(place)

    def places(self, parameter: Parameter) -> list[Spot]:
        """Everywhere that the parameter enters a frame."""
        own = []
        if isinstance(parameter, Node):
            own = [Spot(f, parameter.output()) for f in self.frames.of_graph[parameter.graph]]
        return own + self._places.get(parameter, [])

    def behind(self, place: Spot) -> Parameter | None:
        """The parameter that a value is a copy of, up to layout and type."""
        while (found := self.at(place)) is None:
            frame, node = place.frame, place.value.node
            if node.op == ARGUMENT and frame.parent and frame.call:
                place = Spot(
                    frame.parent, calls.operands(frame.call)[frame.graph.arguments.index(node)]
                )
            elif node.op in _CARRIERS and node.name not in frame.graph.fed:
                place = Spot(frame, node.inputs[0])
            else:
                return None
        return found

    def __getitem__(self, parameter: Parameter) -> np.ndarray:
        if isinstance(parameter, Node):
            return np.asarray(parameter.attr("value"))
        return self._program.weights[parameter]

    def __setitem__(self, parameter: Parameter, array: np.ndarray) -> None:
        if isinstance(parameter, Node):
            parameter.set_attr("value", np.ascontiguousarray(array))
            return
        self._program.weights[parameter] = np.ascontiguousarray(array)
        for index in self._objects.get(parameter, ()):
            saved = self._program.meta.object_graph_def.nodes[index].variable
            if not saved.shape.unknown_rank:
                saved.shape.CopyFrom(types.shape_to_proto(array.shape))

    def shape(self, parameter: Parameter) -> tuple[int, ...]:
        if isinstance(parameter, Node):
            return tuple(dim.size for dim in parameter.attrs["value"].tensor.tensor_shape.dim)
        return self._program.weights.shape(parameter)

    def count(self, parameter: Parameter) -> int:
        return math.prod(self.shape(parameter))

    def name(self, parameter: Parameter) -> str:
        if isinstance(parameter, Node):
            return parameter.name
        return self._names.get(parameter, parameter)

    def slots(self, parameter: Parameter) -> list[str]:
        """The optimizer's state for a variable."""
        return self._slots.get(parameter, [])

    @cached_property
    def _objects(self) -> dict[str, list[int]]:
        keys = self._variables.object_keys
        return grouped(keys, keys.__getitem__)

    @cached_property
    def _names(self) -> dict[str, str]:
        objects = self._program.meta.object_graph_def.nodes
        names = {key: node.name for node, key in self._variables.keys.items()}
        return names | {key: objects[ids[0]].variable.name for key, ids in self._objects.items()}

    @cached_property
    def _slots(self) -> dict[Parameter, list[str]]:
        keys = self._variables.object_keys
        owners = {
            keys[slot.slot_variable_node_id]: keys[slot.original_variable_node_id]
            for saved in self._program.meta.object_graph_def.nodes
            for slot in saved.slot_variables
            if slot.slot_variable_node_id in keys and slot.original_variable_node_id in keys
        }
        owners = self._owners_by_name() | owners
        return grouped(owners, owners.__getitem__)

    def _owners_by_name(self) -> dict[str, str]:
        """Newer optimizers record no slots, but name each after its variable, with its shape."""
        main = self.frames.main
        served = {key for n, key in self._variables.keys.items() if self.frames.serves(main, n)}
        words = {key: f"_{re.sub('[/_]+', '_', name)}_" for key, name in self._names.items()}
        by_shape = grouped(sorted(served, key=lambda key: (-len(words[key]), key)), self.shape)
        owners = {}
        for key in words.keys() - served:
            named = [o for o in by_shape.get(self.shape(key), ()) if words[o] in words[key]]
            if named and words[named[0]] != words[key]:
                owners[key] = named[0]
        return owners


_CARRIERS = op_kinds.RESHAPES | op_kinds.ops("Identity ReadVariableOp Cast Transpose Enter Switch")


def _unshare_vectors(context: PassContext) -> None:
    """Merging equal constants gives all the fresh layers of a frozen graph one bias of zeros."""
    shared = [
        node
        for graph in context.graphs
        for node in graph.find("Const")
        if node.output().dtype in types.FLOATS and graph.successor_count(node) > 1
        if len(node.attrs["value"].tensor.tensor_shape.dim) == 1 and node.name not in graph.fed
    ]
    for node in shared:
        for reader, slot in node.graph.uses(node.output())[1:]:
            twin = node.graph.add_copy(node)
            add_waits(node.control_inputs, [twin])
            node.graph.reconnect(reader, slot, node.output(), twin.output())
