"""What a pass works with."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.fact import Fact
from graphopt.analysis.facts import Facts, Scope
from graphopt.analysis.ordering import Ordering
from graphopt.analysis.shape_branches import timed_arms
from graphopt.analysis.weight_values import WeightValues
from graphopt.ir import Graph, Node, Program, Shape, Signature, Value
from graphopt.ir.traversal import ancestors
from graphopt.rewriting.results import Caveat, PassReport, Site


class Probe(NamedTuple):
    """An input of a node, as one chain of calls from the main graph runs it."""

    calls: tuple[Node, ...]
    node: Node
    slot: int


class Seen(NamedTuple):
    value: np.ndarray
    gradient: np.ndarray | None
    """Of a random sum of the outputs. None where the model cannot be differentiated."""


class Observation(NamedTuple):
    feeds: Mapping[str, np.ndarray]
    batches: Iterable[tuple[slice, list[Seen | None]]]
    """Rows of the feeds, and each probe's value on them. None inside a loop or a branch."""


Observer = Callable[[Program, Sequence[Probe]], Observation]
"""Runs the program on the user's inputs."""


class LatestFacts:
    """Hands the facts that one pass ends with to the next, if nothing has been edited since."""

    def __init__(self) -> None:
        self._facts: Facts | None = None
        self._edits = 0

    def of(self, program: Program, afresh: bool) -> Facts:
        known, edits = self._facts, program.edits.count
        if afresh or known is None or known.program is not program or edits != self._edits:
            known = Facts(program)
        self._facts, self._edits = known, edits
        return known


@dataclass(frozen=True)
class Settings:
    """What the user said about the whole rewrite."""

    signature: str | None = None
    shapes: Mapping[str, tuple[int | None, ...]] = field(default_factory=dict)
    observe: Observer | None = None
    """None without inputs."""
    shares_weights: bool = False
    """Whether other MetaGraphs read the same checkpoint."""
    records_regions: bool = True
    skipped_sites: frozenset[str] = frozenset()
    """Kinds of site that rules leave alone."""
    example: Mapping[str, Fact] | None = None
    """One call's inputs, by tensor name, for regions that will be timed."""
    timed_only: bool = False
    """Whether the pass gets only the copy that branch-on-shape has made."""
    latest: LatestFacts = field(default_factory=LatestFacts, compare=False)


class PassContext:
    """Its analyses follow the program: after an edit, the next question starts them afresh."""

    def __init__(
        self, program: Program, settings: Settings | None = None, report: PassReport | None = None
    ) -> None:
        """The defaults suit edits that are no pass."""
        self.program = program
        self.settings = settings or Settings(records_regions=False)
        self.report = report or PassReport("", {}, "exact", "inference")
        self._declined: dict[Node, Site] = {}
        self.skipped_checks: set[str] = set()
        """The Reshapes that Grappler would have removed before this pass."""
        self.newcomers: dict[Node, str] = {}
        """What rules added to the main graph, each with the original node that it serves."""
        self._open_edits = 0
        self._analyse(afresh=False)

    def refresh(self) -> None:
        """Forget every analysis. Only an edit that goes round the graph's methods needs this."""
        self._analyse(afresh=True)

    def _analyse(self, afresh: bool) -> None:
        self._analysed_at = self.program.edits.count
        self._facts = self.settings.latest.of(self.program, afresh)
        self._weights = WeightValues(self._facts)
        self._orderings: dict[Graph, Ordering] = {}
        self._counts: Counter[Graph] | None = None
        self._example_scopes: dict[Graph, Scope] | None = None

    @contextlib.contextmanager
    def editing(self) -> Iterator[None]:
        """Keep the analyses through a series of edits that preserve values, or come in parts."""
        self._catch_up()
        self._open_edits += 1
        try:
            yield
        finally:
            self._open_edits -= 1

    def _catch_up(self) -> None:
        if not self._open_edits and self._analysed_at != self.program.edits.count:
            self.refresh()

    @property
    def facts(self) -> Facts:
        self._catch_up()
        return self._facts

    @property
    def weights(self) -> WeightValues:
        self._catch_up()
        return self._weights

    @cached_property
    def signature(self) -> Signature:
        name = self.settings.signature
        return select_signature(self.program, name if name in self.program.signatures else None)

    @property
    def signatures(self) -> list[Signature]:
        return list(self.program.signatures.values()) or [self.signature]

    @property
    def graphs(self) -> list[Graph]:
        """Those of `unconfined_graphs` that `timed_only` leaves to the pass."""
        if not self.settings.timed_only:
            return self.unconfined_graphs
        timed = self.facts.calls.below(timed_arms(self.program))
        return [graph for graph in self.facts.calls.bottom_up if graph in timed]

    @property
    def unconfined_graphs(self) -> list[Graph]:
        """The graphs that compute, callees first. Saving and restoring are left as they are.

        An `inference` pass gets only what the signatures run, so that a model's training
        functions keep reading their variables.
        """
        program, calls = self.program, self.facts.calls
        if program.object_graph is None:
            return list(calls.bottom_up)
        if self.report.use == "inference" and program.signatures:
            served = calls.functions_of(self.served_nodes)
            return [graph for graph in calls.bottom_up if graph in served]
        saver = program.meta.saver_def
        saving = ancestors(program.main_nodes(saver.save_tensor_name, saver.restore_op_name))
        skipped = {program.main, *calls.functions_of(saving)}
        return [graph for graph in calls.bottom_up if graph not in skipped]

    @property
    def served_nodes(self) -> dict[Node, None]:
        """The nodes of the main graph that any signature runs."""
        return {n: None for s in self.signatures for n in self.facts.calls.signature_nodes(s)}

    def example_shape(self, value: Value) -> Shape:
        """A guess that suits measurements. No rewrite may rely on it."""
        if self.settings.example is None:
            return None
        if self._example_scopes is None:
            facts = Facts(self.program, self.settings.example)
            scopes = facts.scopes_of(facts.calls.signature_nodes(self.signature))
            self._example_scopes = {scope.graph: scope for scope in scopes}
        scope = self._example_scopes.get(value.node.graph)
        return scope.shape(value) if scope else None

    def ordering(self, graph: Graph) -> Ordering:
        self._catch_up()
        if graph not in self._orderings:
            self._orderings[graph] = Ordering(graph, self.facts.effects)
        return self._orderings[graph]

    def calls_of(self, graph: Graph) -> int:
        """How many places of the signature run the graph."""
        if self._counts is None:
            has_functions = bool(self.program.functions)
            self._counts = self.facts.calls.counts(self.signature) if has_functions else Counter()
        return self._counts[graph] if graph.is_function else 1

    def site(self, node: Node, detail: str) -> Site:
        return Site(node.graph.name, node.name, detail, self.calls_of(node.graph))

    def applied(self, node: Node, what: str) -> None:
        self._declined.pop(node, None)
        self.report.applied_sites.append(self.site(node, what))

    def declined(self, node: Node, reason: str) -> None:
        self._declined[node] = self.site(node, reason)

    def note(self, text: str) -> None:
        if text not in self.report.notes:
            self.report.notes.append(text)

    def caveat(self, kind: str, text: str) -> None:
        """Record a change that a caller can observe. Every command shows it."""
        if Caveat(kind, text) not in self.report.caveats:
            self.report.caveats.append(Caveat(kind, text))

    def baked_weights(self) -> None:
        """Record that variables were baked in, dropped or reshaped. Rules need not call it."""
        self.caveat(
            "baked-weights",
            "Weights are baked in or stored in another form: the original's checkpoints no longer "
            "restore them, and assigning to a baked-in variable, or training it, changes nothing.",
        )

    def standing_declines(self) -> list[Site]:
        """Leaves out the nodes that a later edit removed after all."""
        graphs = set(self.program.graphs)
        return [s for n, s in self._declined.items() if n in n.graph and n.graph in graphs]
