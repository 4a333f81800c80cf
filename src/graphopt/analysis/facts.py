"""Shapes and values across calls, branches and loops, worked out on demand."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect, Effects
from graphopt.analysis.fact import UNKNOWN, Fact, Handle, merged_shape
from graphopt.analysis.inference import Inference
from graphopt.analysis.variables import Variables
from graphopt.ir import ARGUMENT, Graph, Node, Program, Shape, Value, attrs, types
from graphopt.ir.traversal import BACK_EDGE_OPS, post_order, reachable

_LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21


class Facts:
    """Answers stay true while edits preserve values. Make a new one after any other edit.

    By default a fact holds for every run. With `fed`, a Fact for each tensor name of the main
    graph, facts describe that one call, and guess where a proof is lacking: they trust recorded
    shapes, and take a loop variable's first shape. That suits estimates, never rewrites.
    """

    def __init__(self, program: Program, fed: Mapping[str, Fact] | None = None) -> None:
        self.program = program
        self.guesses = fed is not None
        self.fed = {program.main.value(name): fact for name, fact in (fed or {}).items()}
        self.effects = Effects(program)
        self.variables = Variables(program)
        self.inference = Inference()
        self._general: dict[Graph, Scope] = {}
        self._special: dict[tuple[Graph, tuple[Fact, ...]], Scope] = {}

    @cached_property
    def calls(self) -> calls.CallGraph:
        return calls.CallGraph(self.program)

    def of(self, value: Value) -> Fact:
        return self.scope(value.node.graph).of(value)

    def scope(self, graph: Graph) -> Scope:
        """The facts that hold whoever calls `graph`."""
        if graph not in self._general:
            arguments = self._possible_arguments(graph) if graph.is_function else []
            self._general[graph] = self.specialised(graph, arguments)
        return self._general[graph]

    def scopes_of(
        self, nodes: Container[Node], outermost: Iterable[Scope] | None = None
    ) -> Iterable[Scope]:
        """The main graph's, or the `outermost`, and that of each body as they run it.

        Of the main graph, only the `nodes` run.
        """

        def inner(scope: Scope) -> list[Scope]:
            sites = calls.call_sites(self.program, scope.graph)
            run = [site for site in sites if scope.graph.is_function or site in nodes]
            return [entered for site in run for entered in scope.enter(site)]

        return reachable([self.scope(self.program.main)] if outermost is None else outermost, inner)

    def from_outside(self, function: Graph) -> Scope:
        """The facts that hold when a loader calls `function` directly."""
        return self.specialised(function, self._declared_arguments(function))

    def specialised(self, graph: Graph, arguments: Sequence[Fact]) -> Scope:
        key = graph, tuple(fact.detached() for fact in arguments)
        if key not in self._special:
            self._special[key] = Scope(self, *key)
        return self._special[key]

    def _possible_arguments(self, function: Graph) -> list[Fact]:
        call_graph = self.calls
        sites = call_graph.callers.get(function, [])
        if function in call_graph.recursive or any(site not in site.graph for site in sites):
            return [UNKNOWN] * len(function.arguments)
        possible: list[Sequence[Fact]] = []
        for site in sites:
            inner = [s for s in self.scope(site.graph).enter(site) if s.graph is function]
            possible += [s.arguments for s in inner] or [[UNKNOWN] * len(function.arguments)]
        if not sites or function in call_graph.called_from_outside:
            possible.append(self._declared_arguments(function))
        return [reduce(Fact.join, options) for options in zip(*possible, strict=True)]

    def _declared_arguments(self, function: Graph) -> list[Fact]:
        bound = self.variables.bound_objects(function)
        return [
            (self._captured(bound[argument]) if argument in bound else None)
            or _declared_argument(function, index)
            for index, argument in enumerate(function.arguments)
        ]

    def _captured(self, object_id: int) -> Fact | None:
        saved = self.program.meta.object_graph_def.nodes[object_id]
        if saved.HasField("variable"):
            shape = types.shape_from_proto(saved.variable.shape)
            return Fact((), handle=Handle(shape, self.variables.object_keys.get(object_id)))
        constants = self.program.main_nodes(saved.constant.operation)
        return self.of(constants[0].output()) if constants else None


def _declared_argument(function: Graph, index: int) -> Fact:
    header = function.header
    if header is None:
        return UNKNOWN
    argument = header.signature.input_arg[index]
    if types.dtype_name(argument.type) == "resource":
        held = argument.handle_data
        return Fact((), handle=Handle(types.shape_from_proto(held[0].shape)) if held else None)
    if index in header.arg_attr and "_output_shapes" in header.arg_attr[index].attr:
        return Fact(next(iter(attrs.decode(header.arg_attr[index].attr["_output_shapes"])), None))
    shapes = attrs.decode(header.attr["_input_shapes"]) if "_input_shapes" in header.attr else []
    return Fact(shapes[index]) if len(shapes) == len(function.arguments) else UNKNOWN


class Scope:
    """The facts inside one graph, for one description of its arguments."""

    def __init__(self, facts: Facts, graph: Graph, arguments: tuple[Fact, ...]) -> None:
        self.facts = facts
        self.graph = graph
        self.arguments = arguments
        self._known: dict[Node, list[Fact]] = {}
        self._entered: dict[Node, list[Scope]] = {}

    def of(self, value: Value) -> Fact:
        if value.node not in self._known:
            for node in post_order([value.node], self._sources, self._known):
                self._known[node] = self._outputs(node)
        outputs = self._known[value.node]
        return outputs[value.port] if value.port < len(outputs) else UNKNOWN

    def assume(self, argument: Node, fact: Fact) -> None:
        """For a function that is still being written."""
        self._known[argument] = [fact.labelled(argument.output())]

    def shape(self, value: Value) -> Shape:
        return self.of(value).shape

    def constant(self, value: Value) -> np.ndarray | None:
        """The value, if the graph alone decides it."""
        known = self.of(value).constant
        return None if known is None else known.array

    @property
    def results(self) -> list[Fact]:
        return [self.of(result.inputs[0]).detached() for result in self.graph.results]

    def enter(self, node: Node) -> list[Scope]:
        """The scopes of a call's, a branch's or a loop's bodies, as this node runs them."""
        if node not in self._entered:
            functions = calls.bodies(self.facts.program, node)
            if self.facts.calls.recursive.intersection(functions):
                functions = []
            passed = [self.of(value).detached() for value in calls.operands(node)]
            if functions and node.op in op_kinds.LOOPS:
                passed = self._loop_invariants(functions[1], passed)
            self._entered[node] = [self.facts.specialised(f, passed) for f in functions]
        return self._entered[node]

    def _loop_invariants(self, body: Graph, first: list[Fact]) -> list[Fact]:
        if len(body.results) != len(first):
            return [UNKNOWN] * len(first)
        kept = set(calls.invariants(body))
        state = [fact if i in kept else fact.without_value() for i, fact in enumerate(first)]
        while True:
            results = self.facts.specialised(body, state).results
            widened = [old.join(new) for old, new in zip(state, results, strict=True)]
            if self.facts.guesses:
                widened = [
                    replace(new, shape=old.shape) for old, new in zip(state, widened, strict=True)
                ]
            if widened == state:
                return state
            state = widened

    def _sources(self, node: Node) -> list[Node]:
        takes_default = node.op in op_kinds.PLACEHOLDERS and self._is_left_unfed(node)
        if node.name in self.graph.fed and not takes_default:
            return []
        return [value.node for value in node.inputs if value.node.op not in BACK_EDGE_OPS]

    def _is_left_unfed(self, node: Node) -> bool:
        return self.facts.guesses and node.output() not in self.facts.fed

    def _outputs(self, node: Node) -> list[Fact]:
        if node.output_dtypes is None:
            facts = [Fact(shape) for shape in node.attr("_output_shapes") or ()]
        elif node.name in self.graph.fed or node.op in op_kinds.PLACEHOLDERS:
            facts = self._fed(node)
        else:
            facts = self._computed(node)
        if calls.has_custom_gradient(node):
            facts = [fact.without_value() for fact in facts]
        if "_output_shapes" in node.attrs and node.op not in op_kinds.PLACEHOLDERS:
            facts = self._with_recorded_shapes(node, facts)
        return [fact.labelled(Value(node, port)) for port, fact in enumerate(facts)]

    def _with_recorded_shapes(self, node: Node, facts: list[Fact]) -> list[Fact]:
        """A recorded shape may be stale, so it only fills in for one of which nothing is known."""
        is_open = [f.shape is None or (self.facts.guesses and None in f.shape) for f in facts]
        if not any(is_open) or len(recorded := node.attr("_output_shapes")) != len(facts):
            return facts
        return [
            Fact(merged_shape(fact.shape, shape), handle=fact.handle) if is_wanted else fact
            for fact, shape, is_wanted in zip(facts, recorded, is_open, strict=True)
        ]

    def _fed(self, node: Node) -> list[Fact]:
        declared = node.attr("shape") if node.op in op_kinds.PLACEHOLDERS else None
        is_old = self.facts.program.producer <= _LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS
        if declared == () and is_old and node.op == "Placeholder":
            declared = None
        if self._is_left_unfed(node) and node.inputs:
            return [self.of(node.inputs[0])] if node.op in op_kinds.PLACEHOLDERS else []
        return [self.facts.fed.get(value, Fact(declared)) for value in node.outputs]

    def _computed(self, node: Node) -> list[Fact]:
        if node.op == ARGUMENT:
            index = self._argument_positions.get(node, len(self.arguments))
            fact = self.arguments[index] if index < len(self.arguments) else UNKNOWN
            if fact.shape is None and self.facts.guesses and index < len(self.arguments):
                return [_declared_argument(self.graph, index)]
            return [fact]
        if node.op == "VarHandleOp":
            variables = self.facts.variables
            key, is_unsaved = variables.keys.get(node), variables.is_unsaved(node)
            return [Fact((), handle=Handle(node.attr("shape"), key, is_unsaved=is_unsaved))]
        if node.op in op_kinds.MERGES:
            return [self._merged(node), Fact(())]
        if not node.op.startswith("Xla") and any(self.facts.program.referenced_functions(node)):
            return self._returned(node)
        if node.output_dtypes == ["resource"] and all(v.dtype != "resource" for v in node.inputs):
            return [Fact((), handle=Handle((), is_unsaved=True))]
        inputs = [self.of(value) for value in node.inputs]
        is_pure = self.facts.effects.of(node) is Effect.NONE
        return self.facts.inference.outputs(node, inputs, is_pure)

    @cached_property
    def _argument_positions(self) -> dict[Node, int]:
        return {node: index for index, node in enumerate(self.graph.arguments)}

    def _merged(self, node: Node) -> Fact:
        forward = [self.of(v).detached() for v in node.inputs if v.node.op not in BACK_EDGE_OPS]
        if not forward or (len(forward) < len(node.inputs) and not self.facts.guesses):
            return UNKNOWN
        return reduce(Fact.join, forward).without_value()

    def _returned(self, node: Node) -> list[Fact]:
        scopes = self.enter(node)
        if not scopes:
            return [UNKNOWN] * len(node.outputs)
        if node.op in op_kinds.LOOPS:
            return list(scopes[1].arguments)
        is_guessed = self.facts.guesses and node.op in op_kinds.BRANCHES
        if is_guessed and (selector := self.of(node.inputs[0]).scalar) is not None:
            scopes = [calls.taken(node, selector, scopes)]
        results = zip(*(scope.results for scope in scopes), strict=False)
        return [reduce(Fact.join, options) for options in results]


def nodes_run(
    outermost: Iterable[tuple[Scope, Iterable[Node]]],
    is_wanted: Callable[[Node], bool] = lambda _: True,
) -> Iterator[tuple[Scope, Node]]:
    """The wanted nodes, with those of its bodies in place of each call, branch or loop."""
    pending, seen = list(outermost), set[Scope]()
    while pending:
        scope, nodes = pending.pop()
        for node in filter(is_wanted, nodes):
            inner = scope.enter(node) if calls.bodies(scope.facts.program, node) else []
            pending += [(s, s.graph) for s in inner if s not in seen]
            seen.update(inner)
            if not inner:
                yield scope, node
