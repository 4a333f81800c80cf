"""One trace of a live function as a Program, and back."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from graphopt.ir import Node, Program, Weights
from graphopt.ir.protos import read_program, write_program
from graphopt.live.custom_gradients import detach_custom_gradients
from graphopt.pipelines.catalogue import BoundPass
from graphopt.rewriting.context import Settings
from graphopt.rewriting.pipeline import run_pass
from graphopt.rewriting.results import PassReport
from graphopt.tfapi import concrete
from graphopt.tfapi.lazy import Proto, meta_graph_pb2, tf

_CALL = "call"


@dataclass
class Trace:
    """The program is laid out like a SavedModel's, with no weights: no pass can read one."""

    original: Any
    """The ConcreteFunction, whose arguments and captures every rewrite keeps."""
    program: Program
    reports: list[PassReport]
    _function: Any = None

    @classmethod
    def of(cls, function: Any) -> Trace:
        graph_def, func_graphs = concrete.library_of(function)
        meta_graph = _served(graph_def, tf.compat.as_str(function.name))
        program = read_program(meta_graph, Weights())
        program.main.fed = {node.name for node in program.main.find("Placeholder")}
        program.main.pinned = {*program.main.fed, _CALL}
        detach_custom_gradients(program, func_graphs)
        return cls(function, program, [])

    @property
    def is_rewritten(self) -> bool:
        return any(report.applied_sites for report in self.reports)

    @property
    def function(self) -> Any:
        """The ConcreteFunction that runs the program."""
        if self._function is None:
            self._function = self._built(self.program) if self.is_rewritten else self.original
        return self._function

    @property
    def repeatable_function(self) -> Any:
        """A twin whose first call draws fixed random numbers, and none from the original's."""
        if not _random_nodes(self.program):
            return self.function
        program = self.program.copy()
        for node in _random_nodes(program):
            if not node.attr("seed") and not node.attr("seed2"):
                node.set_attr("seed", 1)
        return self._built(program)

    def rewritten(self, steps: Iterable[BoundPass]) -> Trace:
        program = self.program.copy()
        with tf.init_scope():  # Folding runs kernels, also while a caller is being traced.
            reports = [run_pass(program, s.definition, s.options, Settings()) for s in steps]
        return Trace(self.original, program, [*self.reports, *reports])

    def _built(self, program: Program) -> Any:
        meta_graph = meta_graph_pb2.MetaGraphDef()
        write_program(program, meta_graph)
        with tf.init_scope():
            return concrete.rebuilt(self.original, meta_graph.graph_def.library)


def _random_nodes(program: Program) -> list[Node]:
    return [node for graph in program.graphs for node in graph if node.attr("seed2") is not None]


def _served(graph_def: Proto, name: str) -> Proto:
    """A MetaGraphDef that exports the named function, and calls it from its one signature."""
    meta_graph = meta_graph_pb2.MetaGraphDef(graph_def=graph_def)
    meta_graph.object_graph_def.concrete_functions.get_or_create(name)
    signature = meta_graph.signature_def["serving_default"]
    function = next(f for f in graph_def.library.function if f.signature.name == name)
    call = meta_graph.graph_def.node.add(name=_CALL, op="StatefulPartitionedCall")
    call.attr["f"].func.name = name
    call.attr["Tin"].list.type.extend(arg.type for arg in function.signature.input_arg)
    call.attr["Tout"].list.type.extend(arg.type for arg in function.signature.output_arg)
    shapes = function.attr["_input_shapes"].list.shape
    for index, (arg, shape) in enumerate(zip(function.signature.input_arg, shapes, strict=True)):
        node = meta_graph.graph_def.node.add(name=f"input_{index}")
        held = arg.handle_data[0] if arg.type == tf.resource and arg.handle_data else None
        node.op = "Placeholder" if held is None else "VarHandleOp"
        node.attr["dtype"].type = arg.type if held is None else held.dtype
        node.attr["shape"].shape.CopyFrom(shape if held is None else held.shape)
        call.input.append(node.name)
        if held is None:
            info = meta_graph_pb2.TensorInfo(
                name=f"{node.name}:0", dtype=arg.type, tensor_shape=shape
            )
            signature.inputs[arg.name].CopyFrom(info)
    for index, arg in enumerate(function.signature.output_arg):
        output = signature.outputs[arg.name]
        output.name, output.dtype = f"{_CALL}:{index}", arg.type
        output.tensor_shape.unknown_rank = True
    return meta_graph
