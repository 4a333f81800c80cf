"""Decides a pass region by region, timing each kind of site once."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.fact import Fact
from graphopt.analysis.facts import Facts, Scope
from graphopt.errors import RunError, WorkerDiedError
from graphopt.formats.model import Model
from graphopt.ir import Graph, Node, Program, Shape, Signature, TensorRef, Value, interface, types
from graphopt.ir.protos import write_program
from graphopt.measure.hosts import Host
from graphopt.measure.request import Request
from graphopt.measure.samples import random_array
from graphopt.measure.timing.arena import Arena
from graphopt.measure.timing.paired import SpeedUp
from graphopt.passes.jit_cluster.planning import CLUSTER_STEM
from graphopt.passes.weights.store_weights import STORED_BYTES, large_constants
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.registry import SKIP_SITES
from graphopt.rewriting.results import Region
from graphopt.search.applying import applied_to_copy
from graphopt.targets.runner import Loader
from graphopt.targets.tensorflow.session import SessionRunner
from graphopt.tfapi.lazy import graph_pb2

_SECONDS = 0.06
_ROUNDS = 5
_TURN_SECONDS = 0.003

_CLUSTERING = "jit-cluster"
# Alone, a region has the caches to itself, so a narrow win there may be none in the model.
_MARGIN = 1.05


@dataclass(frozen=True)
class SiteTrial:
    """Two forms of a region in one graph, which can be sent to a worker."""

    graph_def: bytes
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


class SiteSelector:
    def __init__(
        self, call: Callable[..., SpeedUp], request: Request, example: Mapping[str, Fact]
    ) -> None:
        """`call` runs a function in a worker."""
        self._call, self._request, self._example = call, request, example
        self.gains: dict[str, float] = {}
        """For each kind of site that has been timed."""

    def narrowed(self, spec: PassSpec, before: Model, deadline: float) -> PassSpec | None:
        """`spec` for the sites of `before` that gain. None when no site does."""
        everywhere, report = applied_to_copy(self._request, before, spec, example=self._example)
        if not report.applied_sites:
            return None
        if spec.name == _CLUSTERING:
            trials = cluster_trials(everywhere.program, self._example)
        else:
            trials = {r.kind: SiteTrial.of(r) for r in report.regions}
        wins = {kind: self._wins(kind, trial, deadline) for kind, trial in trials.items()}
        if not any(wins.values()):
            return None
        if all(wins.values()):
            return spec
        option, listed = ("keys", True) if spec.name == _CLUSTERING else (SKIP_SITES, False)
        kinds = "+".join(sorted(kind for kind, won in wins.items() if won is listed))
        return dataclasses.replace(spec, options={**spec.options, option: kinds})

    def _wins(self, kind: str, trial: SiteTrial | None, deadline: float) -> bool:
        """What cannot be timed alone stays in, for the whole model's timing to judge."""
        if kind not in self.gains:
            if trial is None or time.monotonic() > deadline:
                return True
            try:
                self.gains[kind] = self._call(time_site, trial).ratio
            except WorkerDiedError:
                return False  # Not remembered: it may only have run out of time.
            except RunError:
                return True
        return self.gains[kind] > _MARGIN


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
    made = [bench.input(v.dtype or "", scope.shape(v), scope.constant(v)) for v in call.inputs]
    if len(inputs := list(filter(None, made))) < len(made):
        return None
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
        bench.graph.set_inputs(twin, inputs)
        sides.append(twin.outputs)
    return bench.trial(*sides)


class _Bench:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.program = graph, Program.around(graph)
        self._setup: list[str] = []

    def input(self, dtype: str, shape: Shape, known: np.ndarray | None) -> Value | None:
        if known is not None:
            return self._constant(known)
        if shape is None or None in shape or dtype not in types.FLOATS:
            return None
        sizes = tuple(size or 0 for size in shape)
        return self._variable(random_array(np.random.default_rng(0), dtype, sizes, tame=True))

    def trial(self, before: list[Value], after: list[Value]) -> SiteTrial:
        contents = {self.graph[fill].inputs[1].node for fill in self._setup}
        for node in set(large_constants([self.graph], STORED_BYTES)) - contents:
            # As in the result. oneDNN packs a constant once, and a variable on every call.
            self.graph.redirect(node.output(), self._variable(node.attr("value")))
            self.graph.remove(node)
        signatures = [self._fetching(values) for values in (before, after)]
        return SiteTrial(write_program(self.program).graph_def.SerializeToString(), *signatures)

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
    with contextlib.closing(SessionRunner()) as runner, Arena(Host(has_deadlines=False)) as arena:
        runner.load_graph(graph_pb2.GraphDef.FromString(trial.graph_def))
        loader = Loader(Path(), "site", lambda _: runner)
        entrants = [arena.entrant(loader, signature) for signature in (trial.before, trial.after)]
        return SpeedUp.of(*arena.race(entrants, _SECONDS, _ROUNDS, _TURN_SECONDS))
