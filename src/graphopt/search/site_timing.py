"""Times one rewritten region against its original, apart from the model."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.fact import Fact
from graphopt.analysis.facts import Facts, Scope
from graphopt.ir import (
    Graph,
    Node,
    Program,
    Shape,
    Signature,
    TensorRef,
    Value,
    Weights,
    interface,
    types,
)
from graphopt.ir.protos import write_program
from graphopt.measure.hosts import Host
from graphopt.measure.samples import random_array
from graphopt.measure.timing.arena import Arena
from graphopt.measure.timing.paired import SpeedUp
from graphopt.passes.jit_cluster.planning import CLUSTER_STEM
from graphopt.rewriting.results import Region
from graphopt.targets.runner import Loader
from graphopt.targets.tensorflow.session import SessionRunner
from graphopt.tfapi.lazy import meta_graph_pb2

_SECONDS = 0.06
_ROUNDS = 5
_TURN_SECONDS = 0.003


@dataclass(frozen=True)
class SiteTrial:
    """Two forms of a region in one graph, which can be sent to a worker."""

    meta_graph: bytes
    before: Signature
    after: Signature

    @classmethod
    def of(cls, region: Region) -> "SiteTrial | None":
        """None when an input cannot be made up."""
        bench = _Bench(region.graph.copy())
        for name, given in region.inputs.items():
            known = given.fact.constant.array if given.fact.constant else given.array
            source = bench.input(given.dtype, given.example_shape or given.fact.shape, known)
            if source is None:
                return None
            bench.graph.redirect(bench.graph[name].output(), source)
        before, after = (
            [bench.graph.value(value.name) for value in side]
            for side in (region.before, region.after)
        )
        return bench.trial(before, after)


def cluster_trials(program: Program, example: Mapping[str, Fact]) -> dict[str, SiteTrial | None]:
    """For each key of the program's clusters: the cluster run by TensorFlow, and by XLA."""
    trials: dict[str, SiteTrial | None] = {}
    for scope in Facts(program, example).scopes_of(set(program.main)):
        for call in scope.graph.find(*op_kinds.CALLS):
            function = calls.callee(program, call)
            if function is not None and CLUSTER_STEM in function.name:
                key = function.name.partition(f"{CLUSTER_STEM}_")[2].partition("_")[0]
                if key and trials.get(key) is None:
                    trials[key] = _cluster_trial(scope, call, function)
    return trials


def _cluster_trial(scope: Scope, call: Node, function: Graph) -> SiteTrial | None:
    if calls.call_sites(scope.facts.program, function):
        return None  # A loop's length may depend on real data.
    bench = _Bench(Graph())
    inputs = []
    for value in call.inputs:
        fact = scope.of(value)
        source = bench.input(
            value.dtype or "", fact.shape, fact.constant.array if fact.constant else None
        )
        if source is None:
            return None
        inputs.append(source)
    sides = []
    for is_compiled in (False, True):
        body = function.copy()
        body.name = f"{'compiled' if is_compiled else 'plain'}_0"
        bench.program.functions[body.name] = body
        twin = bench.graph.add_copy(call)
        twin.set_attr("f", body.name, "func")
        if not is_compiled:
            twin.drop_attrs(*calls.COMPILE_MARKS)
            interface.unmark(body, *calls.COMPILE_MARKS)
        for slot, source in enumerate(inputs):
            bench.graph.connect(source, twin, slot)
        sides.append(twin.outputs)
    return bench.trial(*sides)


class _Bench:
    def __init__(self, graph: Graph) -> None:
        self.program = Program(meta_graph_pb2.MetaGraphDef(), Weights())
        self.graph = self.program.main = graph
        self._setup: list[str] = []

    def input(self, dtype: str, shape: Shape, known: np.ndarray | None) -> Value | None:
        if known is not None:
            return self._constant(known)
        if shape is None or None in shape or dtype not in types.FLOATS:
            return None
        sizes = tuple(size or 0 for size in shape)
        return self._variable(random_array(np.random.default_rng(0), dtype, sizes, tame=True))

    def trial(self, before: list[Value], after: list[Value]) -> SiteTrial:
        signatures = [self._fetching(values) for values in (before, after)]
        meta_graph = meta_graph_pb2.MetaGraphDef()
        write_program(self.program, meta_graph)
        return SiteTrial(meta_graph.SerializeToString(), *signatures)

    def _constant(self, array: np.ndarray) -> Value:
        attrs = {"value": array, "dtype": types.dtype_of(array)}
        return self.graph.add("Const", "known", attrs=attrs).output()

    def _variable(self, array: np.ndarray) -> Value:
        """Feeding would copy the tensor on each call, and a constant would be folded away."""
        dtype, name = {"dtype": types.dtype_of(array)}, self.graph.unique_name("activation")
        attrs = {**dtype, "shape": array.shape, "shared_name": name}
        handle = self.graph.add("VarHandleOp", name, attrs=attrs).output()
        fill = self.graph.add("AssignVariableOp", "fill", [handle, self._constant(array)], dtype)
        self._setup.append(fill.name)
        return self.graph.add("ReadVariableOp", "read", [handle], dtype).output()

    def _fetching(self, values: list[Value]) -> Signature:
        """TensorFlow does not fuse a node that is fetched, so each is fetched through another."""
        ends = [self.graph.add("Identity", "result", [v], {"T": v.dtype}).name for v in values]
        return Signature(
            "", {}, {name: TensorRef(name, "", None) for name in ends}, (tuple(self._setup),)
        )


def time_site(trial: SiteTrial) -> SpeedUp:
    """Runs in a worker."""
    with contextlib.closing(SessionRunner()) as runner, Arena(Host()) as arena:
        runner.load_graph(meta_graph_pb2.MetaGraphDef.FromString(trial.meta_graph).graph_def)
        loader = Loader(Path(), "site", lambda _: runner)
        entrants = [arena.entrant(loader, signature) for signature in (trial.before, trial.after)]
        return SpeedUp.of(*arena.race(entrants, _SECONDS, _ROUNDS, _TURN_SECONDS))
