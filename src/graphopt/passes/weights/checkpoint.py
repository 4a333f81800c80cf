"""Adds and removes the variables of a TF2 SavedModel.

A variable appears in five places. `tf.saved_model.load` uses the SavedModel's object graph and
the one inside the checkpoint. A Session uses the main graph's handle and the traced functions
that restore and save.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Mapping

import numpy as np

from graphopt.analysis import calls
from graphopt.ir import CONTROL_RESULT, Graph, Node, types
from graphopt.ir.traversal import reachable
from graphopt.ir.weights import OBJECT_GRAPH_KEY
from graphopt.passes.weights.handles import NewVariable
from graphopt.rewriting import PassContext
from graphopt.rewriting.building import Builder
from graphopt.rewriting.replacing import remove_idle
from graphopt.tfapi.lazy import Proto, trackable_pb2

_OWNER = "stored_weights"
_VALUE = "VARIABLE_VALUE"
CONTAINERS = ("trackable_list_wrapper", "trackable_tuple_wrapper", "trackable_dict_wrapper")
_FIRST_TENSOR = 3
"""SaveV2 takes a prefix, the names and the slices, and then the tensors."""


class Checkpoint:
    def __init__(self, context: PassContext, saver: Graph, restorer: Graph) -> None:
        self._context, self._program = context, context.program
        self.saver, self.restorer = saver, restorer
        self._objects = self._program.meta.object_graph_def.nodes
        self._serialised = self._program.weights[OBJECT_GRAPH_KEY].item()
        self._tracked = trackable_pb2.TrackableObjectGraph.FromString(self._serialised)
        self._is_changed = False

    @classmethod
    def of(cls, context: PassContext) -> Checkpoint | str:
        """The checkpoint, or why it cannot be edited."""
        program, saver_def = context.program, context.program.meta.saver_def
        if program.object_graph is None or OBJECT_GRAPH_KEY not in program.weights:
            return "only a TF2 SavedModel can take new variables"
        if context.settings.shares_weights:
            return "other MetaGraphs read the same checkpoint"
        sites = program.main_nodes(saver_def.save_tensor_name, saver_def.restore_op_name)
        functions = [f for site in sites if (f := calls.callee(program, site))]
        if len(functions) != 2 or not all(map(_is_plain, functions, ("SaveV2", "RestoreV2"))):
            return "the checkpoint is not saved and restored in the usual way"
        return cls(context, *functions)

    def add(self, array: np.ndarray) -> NewVariable:
        program, dtype = self._program, types.dtype_of(array)
        name, key = next(
            (name, key)
            for name in map("weight_{}".format, itertools.count())
            if (key := f"{_OWNER}/{name}/.ATTRIBUTES/{_VALUE}") not in program.weights
        )
        program.weights[key] = array
        owner = next((c.node_id for c in self._objects[0].children if c.local_name == _OWNER), None)
        if owner is None or not self._objects[owner].HasField("user_object"):
            owner = self._add_object(0, _OWNER if owner is None else f"{_OWNER}_{name}")
        object_id = self._add_object(owner, name)
        saved, full_name = self._objects[object_id].variable, f"{_OWNER}/{name}"
        saved.dtype, saved.name = types.dtype_enum(dtype), full_name
        saved.shape.CopyFrom(types.shape_to_proto(array.shape))
        self._tracked.nodes[object_id].attributes.add(name=_VALUE, checkpoint_key=key)
        holder = program.main.add(
            "VarHandleOp", full_name, attrs={"dtype": dtype, "shape": array.shape}
        )
        holder.set_attr("shared_name", holder.name)
        variable = NewVariable(self._context, holder, object_id)
        self._save_too(variable, key, dtype)
        self._restore_too(variable, key, dtype)
        return variable

    def remove(self, keys: Mapping[int, str]) -> None:
        """Forget these objects. The caller removes their handles and whatever uses those."""
        self._fill_places(keys)
        for graph in (self._objects, self._tracked.nodes):
            for node in graph:
                drop_children(node, keys)
        for object_id, key in keys.items():
            # Objects are referred to by position, so an empty one keeps the place.
            make_empty(self._objects[object_id])
            self._tracked.nodes[object_id].Clear()
            del self._program.weights[key]
        gone = set(keys.values())
        for node in (*self.saver.find("SaveV2"), *self.restorer.find("RestoreV2")):
            _drop_entries(node, gone)
        self._is_changed = True

    def commit(self) -> None:
        if not self._is_changed:
            return
        serialised = np.array(self._tracked.SerializeToString(), dtype=object)
        self._program.weights[OBJECT_GRAPH_KEY] = serialised
        for node in (*self._program.main.find("Const"), *self.saver.find("Const")):
            if list(node.attrs["value"].tensor.string_val[:2]) == [self._serialised]:
                node.set_attr("value", serialised)

    def _fill_places(self, gone: Container[int]) -> None:
        """Put an empty variable wherever a list, a tuple or a dict holds one that goes."""
        places = [
            child
            for saved, tracked in zip(self._objects, self._tracked.nodes, strict=False)
            if saved.user_object.identifier in CONTAINERS
            for child in (*saved.children, *tracked.children)
            if child.node_id in gone
        ]
        if places:
            empty = self.add(np.zeros(0, np.float32))
            for child in places:
                child.node_id = empty.object_id

    def _add_object(self, parent: int, name: str) -> int:
        object_id = max(len(self._objects), len(self._tracked.nodes))
        while len(self._objects) <= object_id:
            make_empty(self._objects.add())
        while len(self._tracked.nodes) <= object_id:
            self._tracked.nodes.add()
        for graph in (self._objects, self._tracked.nodes):
            graph[parent].children.add(node_id=object_id, local_name=name)
        for node_id in (parent, object_id):
            self._tracked.nodes[node_id].has_checkpoint_values.value = True
        self._is_changed = True
        return object_id

    def _save_too(self, variable: NewVariable, key: str, dtype: str) -> None:
        save = self.saver.find("SaveV2")[0]
        names, slices = _entries(save)
        self.saver.connect(variable.read(Builder(save)), save, len(save.inputs))
        _set_entries(save, [*names, key.encode()], [*slices, b""], [*save.attr("dtypes"), dtype])

    def _restore_too(self, variable: NewVariable, key: str, dtype: str) -> None:
        first = self.restorer.find("RestoreV2")[0]
        build = Builder(first)
        names, slices = (build.const(_strings([text])) for text in (key.encode(), b""))
        value = build.op("RestoreV2", first.inputs[0], names, slices, dtypes=[dtype])
        assign = build.node("AssignVariableOp", variable.handle(self.restorer), value)
        self.restorer.add(CONTROL_RESULT, f"finish {assign.name}", control_inputs=[assign])


def entry_lists(checkpoint: Checkpoint) -> list[list[str]]:
    """The keys that each SaveV2 writes."""
    return [[name.decode() for name in _entries(n)[0]] for n in checkpoint.saver.find("SaveV2")]


def _is_plain(function: Graph, op: str) -> bool:
    nodes = function.find(op)
    return bool(nodes) and all(v.node.op == "Const" for node in nodes for v in node.inputs[1:3])


def make_empty(saved: Proto) -> None:
    saved.Clear()
    saved.user_object.identifier = "_generic_user_object"
    saved.user_object.version.producer = saved.user_object.version.min_consumer = 1


def drop_children(node: Proto, gone: Container[int]) -> None:
    for index in reversed(range(len(node.children))):
        if node.children[index].node_id in gone:
            del node.children[index]


def _strings(texts: list[bytes]) -> np.ndarray:
    return np.array(texts, dtype=object)


def _entries(node: Node) -> tuple[list[bytes], list[bytes]]:
    names, slices = (value.node.attr("value").ravel().tolist() for value in node.inputs[1:3])
    return names, slices


def _set_entries(node: Node, names: list[bytes], slices: list[bytes], dtypes: list[str]) -> None:
    graph = node.graph
    for slot, texts in ((1, names), (2, slices)):
        old = node.inputs[slot].node
        graph.set_input(node, slot, Builder(node).const(_strings(texts)))
        remove_idle([old])
    node.set_attr("dtypes", dtypes)


def _drop_entries(node: Node, gone: set[str]) -> None:
    graph, (names, slices) = node.graph, _entries(node)
    kept = [index for index, name in enumerate(names) if name.decode() not in gone]
    if node.op == "SaveV2":
        fixed, tensors = node.inputs[:_FIRST_TENSOR], node.inputs[_FIRST_TENSOR:]
        node.graph.set_inputs(node, [*fixed, *(tensors[index] for index in kept)])
    else:
        node.drop_attrs("_output_shapes")
        dropped = [reader for port, reader, _ in graph.data_edges(node) if port not in kept]
        graph.hand_over_reads(node, {old: node.output(new) for new, old in enumerate(kept)})
        remove_with_readers(dropped)
    dtypes = node.attr("dtypes")
    names, slices = [names[index] for index in kept], [slices[index] for index in kept]
    _set_entries(node, names, slices, [dtypes[index] for index in kept])
    if not kept:
        remove_with_readers([node])


def remove_with_readers(nodes: list[Node]) -> None:
    """Remove the nodes, all that reads their outputs, and the waits for those."""
    for node in reachable(nodes, lambda n: [reader for _, reader, _ in n.graph.data_edges(n)]):
        graph = node.graph
        ends = [after for after in graph.control_outputs(node) if after.op == CONTROL_RESULT]
        graph.remove(node)
        for end in ends:
            if not end.control_inputs:
                graph.remove(end)
