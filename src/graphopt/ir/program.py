"""One MetaGraph: a main graph, its functions and the metadata that names their parts."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphopt.ir import attrs, types
from graphopt.ir.graph import Edits, Graph
from graphopt.ir.node import Node
from graphopt.ir.signature import Signature
from graphopt.ir.weights import Weights
from graphopt.tfapi.lazy import Proto, function_pb2, meta_graph_pb2
from graphopt.tfapi.registries import registered_op

_INTERNAL_SIGNATURES = ("__saved_model_init_op", "__saved_model_train_op")
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


class Carried(NamedTuple):
    """State that the caller holds: an input that takes an output of the call before."""

    output: str
    initial: np.ndarray


def without_state(signature: Signature, carried: Mapping[str, Carried]) -> Signature:
    returned = {state.output for state in carried.values()}
    inputs = {key: ref for key, ref in signature.inputs.items() if key not in carried}
    outputs = {key: ref for key, ref in signature.outputs.items() if key not in returned}
    return replace(signature, inputs=inputs, outputs=outputs)


class Program:
    def __init__(self, meta: Proto | None = None, weights: Weights | None = None) -> None:
        # The MetaGraphDef without its nodes and functions. All else in it passes through.
        self.meta = meta = meta_graph_pb2.MetaGraphDef() if meta is None else meta
        self.weights = weights or Weights()
        self.edits = Edits()
        self.main = Graph("", self.op_def, self.edits)
        self.functions: dict[str, Graph] = {}
        # FunctionDefs that are templates over types or counts. They are kept as they came.
        self.opaque_functions: dict[str, Proto] = {}
        # What the user fetches from a graph without signatures; empty for "every leaf".
        self.requested_outputs: tuple[str, ...] = ()
        self.requested_inputs: tuple[str, ...] = ()
        # By input of the signature. It is stored beside the model.
        self.carried: dict[str, Carried] = {}
        # Whether it has lost the layers that a Keras metadata file describes.
        self.is_dismantled = False
        self._declared_ops = {op.name: op for op in meta.meta_info_def.stripped_op_list.op}

    @classmethod
    def around(cls, main: Graph) -> Program:
        """For a graph that stands alone."""
        program = cls()
        program.main = main
        return program

    def op_def(self, op: str) -> Proto | None:
        """Ops are registered, called functions, or described by the file that uses them."""
        if op in self.functions:
            header = self.functions[op].header
            return header.signature if header else None
        if op in self.opaque_functions:
            return self.opaque_functions[op].signature
        return registered_op(op) or self._declared_ops.get(op)

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(self.meta.meta_info_def.tags)

    @property
    def producer(self) -> int:
        return int(self.meta.graph_def.versions.producer)

    @property
    def object_graph(self) -> Proto | None:
        """What `tf.saved_model.load` rebuilds a TF2 model from."""
        return self.meta.object_graph_def if self.meta.HasField("object_graph_def") else None

    @property
    def graphs(self) -> list[Graph]:
        return [self.main, *self.functions.values()]

    @property
    def nodes(self) -> Iterator[Node]:
        return itertools.chain(*self.graphs)

    @property
    def signatures(self) -> dict[str, Signature]:
        return {
            name: Signature.from_proto(name, self.meta.signature_def[name])
            for name in sorted(self.meta.signature_def)
            if name not in _INTERNAL_SIGNATURES
        }

    def declare(self, signature: Signature) -> None:
        """Store a signature of plain tensors, in place of any of its name."""
        proto = self.meta.signature_def[signature.name]
        proto.Clear()
        proto.method_name = "tensorflow/serving/predict"
        for infos, refs in ((proto.inputs, signature.inputs), (proto.outputs, signature.outputs)):
            for key, ref in refs.items():
                infos[key].name, infos[key].dtype = ref.tensor, types.dtype_enum(ref.dtype)
                infos[key].tensor_shape.CopyFrom(types.shape_to_proto(ref.shape))

    @property
    def init_nodes(self) -> list[Node]:
        """What a loader runs after restoring the variables."""
        names: list[str] = []
        if _INTERNAL_SIGNATURES[0] in self.meta.signature_def:
            outputs = self.meta.signature_def[_INTERNAL_SIGNATURES[0]].outputs
            names += [info.name for info in outputs.values()]
        for key in _INIT_COLLECTIONS:
            if key in self.meta.collection_def:
                names += self.meta.collection_def[key].node_list.value
        return self.main_nodes(*names)

    def run_on_loading(self, *nodes: Node) -> None:
        """Behind what the loader of a model without an object graph runs already."""
        waits = [*self.init_nodes, *nodes]
        group = self.main.add("NoOp", "init", control_inputs=waits)
        self.meta.collection_def[_INIT_COLLECTIONS[1]].node_list.value[:] = [group.name]

    @property
    def asset_tensors(self) -> dict[str, str]:
        """Those that a loader feeds with the path of a file, and that file's name."""
        assets, collections = list(self.meta.asset_file_def), self.meta.collection_def
        if "saved_model_assets" in collections:
            packed = collections["saved_model_assets"].any_list.value
            assets += [meta_graph_pb2.AssetFileDef.FromString(each.value) for each in packed]
        return {asset.tensor_info.name: asset.filename for asset in assets}

    @property
    def keras_objects(self) -> list[Proto]:
        """Those of the object graph that Keras' own loader rebuilds."""
        objects = self.meta.object_graph_def.nodes if self.object_graph else ()
        return [saved for saved in objects if saved.user_object.identifier.startswith("_tf_keras")]

    def main_nodes(self, *tensor_names: str) -> list[Node]:
        names = (tensor.partition(":")[0] for tensor in tensor_names)
        return [self.main[name] for name in names if name in self.main]

    def referenced_functions(self, node: Node) -> Iterator[str]:
        if node.op in self.functions or node.op in self.opaque_functions:
            yield node.op
        for attr in node.attrs.values():
            yield from attrs.function_names(attr)

    def clone_function(self, function: Graph) -> Graph:
        """Add a copy under a new name, for a caller that needs a body of its own."""
        return self._with_function(function.copy(), re.sub(r"_\d+$", "", function.name) + "_copy")

    def new_function(self, stem: str) -> Graph:
        """Add one without arguments or results."""
        function = self._with_function(Graph("", self.op_def, self.edits), stem)
        function.header = function_pb2.FunctionDef(signature={"name": function.name})
        return function

    def _with_function(self, function: Graph, stem: str) -> Graph:
        # TensorFlow's loader expects a name to end in a number.
        names = (f"{stem}_{number}" for number in itertools.count(len(self.functions)))
        function.name = next(name for name in names if self.op_def(name) is None)
        self.functions[function.name] = function
        return function

    def copy(self, weights: Weights | None = None) -> Program:
        meta = type(self.meta)()
        meta.CopyFrom(self.meta)
        clone = Program(meta, weights or self.weights.copy())
        clone.main = self.main.copy(clone.main)
        clone.functions = {name: f.copy(clone.main) for name, f in self.functions.items()}
        clone.opaque_functions = dict(self.opaque_functions)
        clone.requested_outputs = self.requested_outputs
        clone.requested_inputs = self.requested_inputs
        clone.carried, clone.is_dismantled = dict(self.carried), self.is_dismantled
        return clone
