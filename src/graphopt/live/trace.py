"""One trace of a live function as a Program, and back."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from graphopt.analysis.entry_points import DEFAULT_SIGNATURE
from graphopt.analysis.facts import Facts
from graphopt.ir import Graph, Program, Signature, TensorRef, Value, Weights, interface
from graphopt.ir.protos import read_program, write_program
from graphopt.live.custom_gradients import detach_custom_gradients
from graphopt.measure.verification.randomness import fix_seeds
from graphopt.pipelines.catalogue import BoundPass
from graphopt.rewriting.context import Settings
from graphopt.rewriting.pipeline import run_pass
from graphopt.rewriting.results import PassReport
from graphopt.tfapi import concrete
from graphopt.tfapi.lazy import meta_graph_pb2, tf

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
        program = read_program(meta_graph_pb2.MetaGraphDef(graph_def=graph_def), Weights())
        _serve(program, program.functions[tf.compat.as_str(function.name)])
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
        if not any(node.attr("seed2") is not None for node in self.program.nodes):
            return self.function
        fix_seeds(program := self.program.copy())
        return self._built(program)

    def rewritten(self, steps: Iterable[BoundPass]) -> Trace:
        program = self.program.copy()
        with tf.init_scope():  # Folding runs kernels, also while a caller is being traced.
            reports = [run_pass(program, s.definition, s.options, Settings()) for s in steps]
        return Trace(self.original, program, [*self.reports, *reports])

    def _built(self, program: Program) -> Any:
        with tf.init_scope():
            return concrete.rebuilt(self.original, write_program(program).graph_def.library)


def _serve(program: Program, function: Graph) -> None:
    """Export the function, and call it from the program's one signature."""
    program.meta.object_graph_def.concrete_functions.get_or_create(function.name)
    main, sources, inputs = program.main, list[Value](), dict[str, TensorRef]()
    declared = Facts(program).from_outside(function).arguments
    for index, (argument, fact) in enumerate(zip(function.arguments, declared, strict=True)):
        held = interface.variable_dtype(argument) if fact.handle else None
        ref = TensorRef(f"input_{index}:0", held or argument.attr("T"), fact.content_shape)
        attrs: dict[str, Any] = {"dtype": ref.dtype, "shape": ref.shape}
        sources += main.add(
            "VarHandleOp" if held else "Placeholder", ref.node_name, (), attrs
        ).outputs
        inputs |= {} if held else {argument.name: ref}
    returned = list(map(interface.declared_dtype, function.results))
    attrs = {"f": function.name, "Tin": [value.dtype for value in sources], "Tout": returned}
    call = main.add("StatefulPartitionedCall", _CALL, sources, attrs)
    outputs = {v.name: TensorRef(v.name, returned[v.port], None) for v in call.outputs}
    program.declare(Signature(DEFAULT_SIGNATURE, inputs, outputs))
    main.fed = {ref.node_name for ref in inputs.values()}
    main.pinned = {*main.fed, _CALL}
