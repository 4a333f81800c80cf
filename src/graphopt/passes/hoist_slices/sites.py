"""One view of While loops and v1 frames: what enters them, and how to bring more in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property

from graphopt.analysis import op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.facts import Scope, nodes_run
from graphopt.analysis.frames import Frame, v1_nesting
from graphopt.analysis.loops import Loop
from graphopt.analysis.ordering import After
from graphopt.ir import Graph, Node, Value, types
from graphopt.ir.node import INTERFACE_OPS
from graphopt.ir.traversal import behind_identities, descendants, reachable, topological_order
from graphopt.rewriting import PassContext
from graphopt.rewriting.building import Builder
from graphopt.rewriting.cleanup import drop_unread
from graphopt.rewriting.commit import waitable
from graphopt.rewriting.loop_variables import add_invariant, drop_unused_invariants, stop_lowering
from graphopt.rewriting.replacing import add_waits

_NOT_VARIABLES = ("Assert", "Print", "TensorArray", "Stack", "LookupTable", "CheckNumerics")


class LoopSite(ABC):
    nodes: list[Node]
    """The body, producers first."""
    entries: dict[Value, Value]
    """The invariants that the body starts from, and what they are in front of the loop."""
    counters: set[Value]
    pivots: frozenset[Node] = frozenset()
    """Waiting for one of these only means being part of the loop."""
    runs_once = False
    """Whether the body is sure to run."""
    may_stop_early = False
    trips: int | None = None

    def __init__(self, context: PassContext, near: Node, starts: list[Node]) -> None:
        self.context = context
        self.near = near
        self.outer: Graph = near.graph
        self.scope: Scope = context.facts.scope(self.outer)
        self._starts = starts

    @abstractmethod
    def bring_in(self, value: Value, near: Node) -> Value:
        """A value from in front of the loop, as the body sees it."""

    @abstractmethod
    def _running(self) -> Iterable[tuple[Scope, Iterable[Node]]]:
        """What the loop runs, short of the functions that those nodes call."""

    def anchor(self, node: Node) -> None:
        """Make a node in front of the loop run when the loop would have run it."""
        if self.context.facts.effects.of(node) is not Effect.NONE:
            add_waits(self._waits, [node])

    def replace(self, old: Value, new: Value) -> None:
        old.node.graph.redirect(old, new)

    def finish(self) -> None:  # noqa: B027
        """Tidy up after the last edit."""

    def may_write(self, handle: Value) -> bool:
        """Whether the loop may write the variable, which is given as it is in front of the loop."""
        identity = _identity(self.scope, handle)
        return any(
            None in (identity, other) or type(identity) is not type(other) or identity == other
            for other in self.written
        )

    @cached_property
    def written(self) -> set[str | Node | None]:
        """None stands for a variable that cannot be named."""
        effects = self.context.facts.effects
        writers = nodes_run(self._running(), lambda node: effects.of(node) is Effect.WRITES)
        return {variable for writer in writers for variable in _written_by(*writer)}

    @cached_property
    def _waits(self) -> list[Node]:
        ordering = self.context.ordering(self.outer)
        waits = [before for start in self._starts for before in start.control_inputs]
        inputs = [value for start in self._starts for value in start.inputs]
        waits += [waitable(v) for v in inputs if After.WRITE in ordering.after(v.node)]
        return list(dict.fromkeys(waits))


def _identity(scope: Scope, handle: Value) -> str | Node | None:
    handle = behind_identities(handle, op_kinds.ENTERS)
    if (key := scope.of(handle).variable) is not None:
        return key
    return scope.facts.variables.keys.get(handle.node) or (
        handle.node if handle.node.op in op_kinds.VARIABLES else None
    )


def _written_by(scope: Scope, node: Node) -> Iterator[str | Node | None]:
    if node.op.startswith(_NOT_VARIABLES) or node.op in op_kinds.V1_CONTROL_FLOW:
        return
    if "PyFunc" in node.op or node.op_def is None:
        yield None
    for value in node.inputs:
        if value.dtype == "resource" or (value.dtype or "").endswith("_ref"):
            yield _identity(scope, value)


class WhileSite(LoopSite):
    may_go_plain = True

    def __init__(self, context: PassContext, loop: Loop, is_guarded: bool) -> None:
        super().__init__(context, loop.node, [loop.node])
        self.loop = loop
        arguments, inputs = loop.body.arguments, loop.node.inputs
        self.nodes = [n for n in topological_order(loop.body) if n.op not in INTERFACE_OPS]
        self.entries = {arguments[i].output(): inputs[i] for i in sorted(loop.invariants)}
        self.counters = {arguments[index].output() for index in loop.counters}
        first = [loop.outer.of(value) for value in inputs]
        verdict = context.facts.specialised(loop.condition, first).results[0]
        self.runs_once = is_guarded or verdict.scalar is True
        self.may_stop_early = loop.stops_on_data
        self.trips = loop.max_trips

    @classmethod
    def at(cls, context: PassContext, node: Node, is_guarded: bool) -> WhileSite | None:
        loop = Loop.at(context.facts.scope(node.graph), node)
        if loop is None:
            return None
        if loop.body.find(*op_kinds.V1_CONTROL_FLOW) or (
            node.graph.find(*op_kinds.V1_CONTROL_FLOW) and v1_nesting(node.graph)[node]
        ):
            context.declined(node, "the loop mixes functional and v1 control flow")
            return None
        return cls(context, loop, is_guarded)

    def bring_in(self, value: Value, near: Node) -> Value:
        loop = self.loop
        return add_invariant(loop.node, loop.condition, loop.body, value, self.scope.shape(value))

    def finish(self) -> None:
        loop, ordering = self.loop, self.context.ordering(self.outer)
        is_one_chain = self.may_go_plain and self._is_one_chain
        for result in loop.body.results:
            # Tracing hands an invariant on through an Identity, which would keep it in use.
            (last,) = result.inputs
            source, waits = behind_identities(last), last.node.control_inputs
            if source in self.entries and not any(map(self._writes_before, waits)):
                loop.body.set_input(result, 0, source)
                drop_unread(self.context, [last.node])
        for value in drop_unused_invariants(self.context.program, loop.node):
            if ordering.must_wait(loop.node, value.node):
                self.outer.add_control(waitable(value), loop.node)
            drop_unread(self.context, [value.node])
        if is_one_chain:
            stop_lowering(self.context, loop.node)

    @property
    def _is_one_chain(self) -> bool:
        """Whether every product waits for the step before. Steps cannot overlap then, and the
        plain While kernel has less overhead than the v1 control flow that allows it."""
        body = self.loop.body
        states = [
            node
            for node in body.arguments
            if node.output().dtype in types.FLOATS and node.output() not in self.entries
        ]
        products = body.find(*op_kinds.MATMULS)
        return bool(products) and set(products) <= descendants(states).keys()

    def _writes_before(self, node: Node) -> bool:
        return After.WRITE in self.context.ordering(node.graph).after(node)

    def _running(self) -> Iterable[tuple[Scope, Iterable[Node]]]:
        return [(scope, scope.graph) for scope in (self.loop.in_condition, self.loop.in_body)]


class FrameSite(LoopSite):
    def __init__(self, context: PassContext, frame: Frame) -> None:
        enters = [node for node in frame.nodes if node.op in op_kinds.ENTERS]
        super().__init__(context, frame.variables[0].enter, enters)
        self._frame = frame
        self.nodes = [node for node in frame.nodes if node.op not in op_kinds.V1_CONTROL_FLOW]
        passed = {node.output(): node for node in enters if node.attr("is_constant")}
        passed.update({v.in_body: v.enter for v in frame.variables if v.next_value == v.in_body})
        self.entries = {value: enter.inputs[0] for value, enter in passed.items()}
        self.counters = {
            variable.in_body
            for variable in frame.variables
            if variable.next_value.node.op in ("Add", "AddV2", "Sub")
            if variable.in_body in map(behind_identities, variable.next_value.node.inputs)
        }
        in_body = {variable.in_body for variable in frame.variables}
        opening = [reader for value in in_body for reader in value.readers]
        members = {*frame.nodes, *frame.inner_nodes}
        self._gated = reachable(
            opening,
            lambda n: () if n.op == "NextIteration" else members & {*self.outer.successors(n)},
        )
        self.pivots = self._pivots(enters, in_body)
        self.runs_once = frame.runs_once(self.scope)

    def anchor(self, node: Node) -> None:
        super().anchor(node)
        add_waits(self._outer_gates, [node])

    def bring_in(self, value: Value, near: Node) -> Value:
        build, variable = Builder(near), self._frame.variables[0]
        attrs = self.near.pick("frame_name", "parallel_iterations")
        enter = build.node("Enter", value, is_constant=True, **attrs)
        # An invariant is there in the last, idle round too, where the body must not run.
        inside = build.node("Identity", enter.output())
        gate = waitable(variable.in_body) if near in self._gated else variable.merge
        self.outer.add_control(gate, inside)
        return inside.output()

    def replace(self, old: Value, new: Value) -> None:
        super().replace(old, new)
        node = old.node
        if len(node.outputs) == 1 and node.name in self.outer.pinned:
            add_waits([new.node], self.outer.control_outputs(node))
            self.outer.remove(node)
            self.outer.rename(new.node, node.name)

    def _running(self) -> Iterable[tuple[Scope, Iterable[Node]]]:
        return [(self.scope, [*self._frame.nodes, *self._frame.inner_nodes])]

    def _pivots(self, enters: list[Node], in_body: set[Value]) -> frozenset[Node]:
        pivots = {*enters, *(v.merge for v in self._frame.variables), *(v.node for v in in_body)}
        for node in self.nodes:
            is_gate = node.op == "NoOp" or (node.op == "Identity" and node.inputs[0] in in_body)
            if is_gate and pivots.issuperset(node.control_inputs):
                pivots.add(node)
        return frozenset(pivots)

    @cached_property
    def _outer_gates(self) -> list[Node]:
        """What places a node in the loop or branch around this loop."""
        if len(v1_nesting(self.outer)[self.near]) == 1:
            return []
        enters = [variable.enter for variable in self._frame.variables]
        enter = min(enters, key=lambda node: node.inputs[0].node.op != "Const")
        return [*enter.control_inputs, waitable(enter.inputs[0])]
