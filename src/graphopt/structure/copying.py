"""Copies what a signature runs into a networkx graph that holds no object of graphopt's."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import networkx as nx

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.fact import Fact
from graphopt.analysis.facts import Facts, Scope
from graphopt.cost.scopes import TOP_LEVEL, scope_of
from graphopt.display import printable
from graphopt.errors import InputError
from graphopt.ir import (
    ARGUMENT,
    CONTROL_RESULT,
    RESULT,
    Graph,
    Node,
    Program,
    Shape,
    Signature,
    Value,
)
from graphopt.ir.attrs import function_names
from graphopt.ir.garbage import collected_rarely
from graphopt.ir.graph import CONTROL
from graphopt.ir.node import INTERFACE_OPS
from graphopt.ir.traversal import forward_predecessors, post_order
from graphopt.limits import MAX_INLINED_NODES
from graphopt.structure.describing import ATTR, described

OUTPUT = "_Output"
LOOP_VARIABLE = "_LoopVariable"
PSEUDO_OPS = INTERFACE_OPS | {OUTPUT, LOOP_VARIABLE}
STORED = op_kinds.VARIABLES | {"Const", "ReadVariableOp"}
"""They hold a value, or only fetch one."""

Origin: TypeAlias = tuple[str | None, str | None]
_Port: TypeAlias = tuple[str, int]


@dataclass(frozen=True)
class _Site:
    """One place that runs a graph."""

    scope: Scope | None
    """None where shapes are not wanted."""
    prefix: str = ""
    is_compiled: bool = False
    waits: tuple[str, ...] = ()
    """What the call waits for, and so its body does."""
    enclosing: tuple[Graph, ...] = ()

    def name_of(self, node: Node) -> str:
        """As the estimator names its ops, but without the names of calls."""
        whole = node.name if node.name.startswith(self.prefix) else self.prefix + node.name
        return calls.without_calls(whole).rstrip("/")


def plain_copy(
    program: Program,
    signature: Signature,
    shapes: Mapping[str, Shape] | None,
    flatten: bool = True,
) -> nx.MultiDiGraph:
    """`shapes` is by input key, and may be empty. With None, no shape is worked out.

    Producers come before their readers, but for the back edges of v1 loops.
    """
    main = program.main
    inputs = {key: ref for key, ref in signature.inputs.items() if ref.node_name in main}
    fed = {inputs[key].tensor: Fact(s) for key, s in (shapes or {}).items() if key in inputs}
    facts = Facts(program, fed)
    nodes = _shown_nodes(facts, signature)
    copier = _Copier(facts, flatten)
    with collected_rarely():
        if flatten:
            _check_size(facts, nodes)
        ports = copier.run(nodes, {}, _Site(None if shapes is None else facts.scope(main)))[0]
        for function in () if flatten else facts.calls.functions_of(nodes):
            copier.run(function, {}, _Site(None if shapes is None else facts.scope(function)))
    graph = copier.graph
    for key, ref in inputs.items():
        if port := ports.get(main.value(ref.tensor)):
            graph.nodes[port[0]]["input"] = printable(key)
    for key, ref in signature.outputs.items():
        if ref.node_name in main and (port := ports.get(main.value(ref.tensor))):
            copier.connect([port], copier.add(f"output {key}", op=OUTPUT, output=printable(key)))
    _move_to_readers(graph)
    graph.graph["signature"] = printable(signature.name)
    return graph


def function_copy(facts: Facts, function: Graph, labels: Sequence[str]) -> nx.MultiDiGraph:
    """Flattened, and without shapes. Each argument has its label as its `input`."""
    _check_size(facts, list(function))
    copier = _Copier(facts, flatten=True)
    given = [(copier.add("input", op=ARGUMENT, input=label), 0) for label in labels]
    with collected_rarely():
        results, _ = copier.body(function, given, _Site(None, enclosing=(function,)))
    for place, port in enumerate(results):
        copier.connect([port], copier.add("output", op=OUTPUT, output=str(place)))
    return copier.graph


def origin_of(data: Mapping[str, Any]) -> Origin:
    """Where a node is stored. Unlike its key, that is the same in every copy."""
    return data.get("function"), data.get("node")


def _shown_nodes(facts: Facts, signature: Signature) -> list[Node]:
    """A bare graph is taken whole, unless the user has named its outputs."""
    program = facts.program
    if not (program.signatures or program.requested_outputs):
        return list(program.main)
    fed = {ref.node_name for ref in signature.inputs.values()}
    ends = [ref.tensor for ref in signature.refs] + [n for step in signature.setup for n in step]
    return post_order(
        program.main_nodes(*ends), lambda n: () if n.name in fed else program.main.predecessors(n)
    )


def _check_size(facts: Facts, nodes: list[Node]) -> None:
    sizes: Counter[Graph] = Counter()
    for graph in facts.calls.bottom_up:
        sizes[graph] = len(graph) + sum(sizes[inner] for inner in facts.calls.callees[graph])
    called = (function for node in nodes for function in facts.calls.referenced(node))
    if sum(sizes[function] for function in called) > MAX_INLINED_NODES:
        raise InputError(
            f"The model's calls expand to over {MAX_INLINED_NODES:,} ops. Choose a part of it, "
            "with --signature or --outputs."
        )


def _move_to_readers(graph: nx.MultiDiGraph) -> None:
    """A weight belongs to the layer that uses it, whatever scope it was created in."""
    for name, data in reversed(list(graph.nodes(data=True))):
        sources = (graph.nodes[source]["op"] for source in graph.pred[name])
        if data["op"] in STORED or (data["op"] == "Identity" and STORED.intersection(sources)):
            readers = (r for r, edges in graph.succ[name].items() if set(edges) != {CONTROL})
            if (reader := next(readers, None)) is not None:
                data["layer"] = graph.nodes[reader]["layer"]


class _Copier:
    def __init__(self, facts: Facts, flatten: bool) -> None:
        self.graph = nx.MultiDiGraph()
        self._facts = facts
        self._flattens = flatten
        self._namesakes: Counter[str] = Counter()

    def add(self, name: str, **data: Any) -> str:
        key = name = printable(name)
        while key in self.graph:
            self._namesakes[name] += 1
            key = f"{name} #{self._namesakes[name] + 1}"
        layer = scope_of(name) if data["op"] != OUTPUT else TOP_LEVEL
        self.graph.add_node(key, name=name, layer="" if layer == TOP_LEVEL else layer, **data)
        return key

    def connect(self, sources: Iterable[_Port | None], reader: str) -> None:
        for slot, source in enumerate(sources):
            if source is not None:
                self.graph.add_edge(source[0], reader, slot, port=source[1], slot=slot)

    def run(
        self, nodes: Iterable[Node], given: Mapping[Value, _Port], site: _Site
    ) -> tuple[dict[Value, _Port], dict[Node, Sequence[str]]]:
        """Where each value is in the copy, and what a control edge from each node waits for."""
        ports, wanted = dict(given), dict.fromkeys(nodes)
        ends: dict[Node, Sequence[str]] = {value.node: () for value in given}
        passed, copied = set(ends), {}
        for node in post_order(
            wanted, lambda n: (p for p in forward_predecessors(n) if p in wanted), passed
        ):
            if self._flattens and node.op in (RESULT, CONTROL_RESULT):
                continue
            waits = [end for before in node.control_inputs for end in ends.get(before, ())]
            if passed.issuperset(node.graph.predecessors(node)):
                waits += site.waits
            inputs = [ports.get(value) for value in node.inputs]
            if function := self._dissolved(node, site):
                inner = replace(self._inside(node, function, site), waits=tuple(waits))
                results, ends[node] = self.body(function, inputs, inner)
                ports.update((Value(node, i), port) for i, port in enumerate(results) if port)
                continue
            from_bodies = self._bodies(node, inputs, site) if self._flattens else None
            key = self._node(node, site, has_bodies=from_bodies is not None)
            if from_bodies is None:
                copied[node] = key
            else:
                self.connect(from_bodies, key)
            for before in waits:
                self.graph.add_edge(before, key, CONTROL, port=CONTROL, slot=CONTROL)
            read = (port for port, _, _ in node.graph.data_edges(node))
            ports.update((Value(node, i), (key, i)) for i in {0, *range(len(node.outputs)), *read})
            ends[node] = (key,)
        for node, key in copied.items():  # Only now does a v1 loop's back edge have a source.
            self.connect(map(ports.get, node.inputs), key)
        return ports, ends

    def _node(self, node: Node, site: _Site, has_bodies: bool) -> str:
        data = described(self._facts, node, site.scope)
        if site.is_compiled or calls.must_compile(self._facts.program, node):
            data["compiled"] = True
        if not self._flattens:
            if called := self._facts.calls.referenced(node):
                data["calls"] = printable(" ".join(function.name for function in called))
            key = self.add(f"{node.graph.name}/{node.name}".removeprefix("/"), **data)
            self.graph.nodes[key]["layer"] = printable(node.graph.name)
            return key
        if has_bodies:  # They stand for themselves, whatever they are called.
            for name in (name for name, attr in node.attrs.items() if any(function_names(attr))):
                data.pop(ATTR + name, None)
        key = self.add(site.name_of(node) or node.name, **data)
        if has_bodies:
            self.graph.nodes[key]["layer"] = self.graph.nodes[key]["name"]
        return key

    def _dissolved(self, node: Node, site: _Site) -> Graph | None:
        """The function that takes the place of a plain call."""
        program = self._facts.program
        function = calls.callee(program, node) if self._flattens else None
        if function is None or function in site.enclosing:
            return None
        return function if calls.bodies(program, node) else None

    def _inside(self, node: Node, function: Graph, site: _Site) -> _Site:
        scope = None
        if site.scope is not None:
            entered = (each for each in site.scope.enter(node) if each.graph is function)
            scope = next(entered, None) or self._facts.from_outside(function)
        name = site.name_of(node)
        is_compiled = site.is_compiled or calls.must_compile(self._facts.program, node)
        return _Site(scope, name and f"{name}/", is_compiled, (), (*site.enclosing, function))

    def body(
        self, function: Graph, inputs: Sequence[_Port | None], site: _Site
    ) -> tuple[list[_Port | None], list[str]]:
        """Its results, and what it has done once it is finished."""
        arguments = zip(function.arguments, inputs, strict=False)
        given = {argument.output(): port for argument, port in arguments if port}
        live = calls.live_nodes(function)
        ports, ends = self.run((node for node in function if node in live), given, site)
        results = [ports.get(result.inputs[0]) for result in function.results]
        last = [node for end in function.find(CONTROL_RESULT) for node in end.control_inputs]
        return results, [end for node in last for end in ends.get(node, ())]

    def _bodies(
        self, node: Node, inputs: list[_Port | None], site: _Site
    ) -> list[_Port | None] | None:
        """Copies the functions of a loop, a branch or any other op. It then reads their results."""
        fitting = calls.bodies(self._facts.program, node)
        functions = fitting or self._facts.calls.referenced(node)
        if not functions or any(function in site.enclosing for function in functions):
            return None
        if not fitting:
            sources, passed = list(inputs), []
        elif node.op in op_kinds.LOOPS:
            inner = self._inside(node, functions[1], site)
            sources, passed = [], self._loop_variables(functions[1], inputs, inner)
        else:
            sources, passed = inputs[:1], inputs[1:]
        for function in functions:
            sources += self.body(function, passed, self._inside(node, function, site))[0]
        return sources

    def _loop_variables(
        self, body: Graph, inputs: list[_Port | None], site: _Site
    ) -> list[_Port | None]:
        state, unchanged = list(inputs), set(calls.invariants(body))
        for index, argument in enumerate(body.arguments):
            if index not in unchanged:
                data = described(self._facts, argument, site.scope) | {"op": LOOP_VARIABLE}
                key = self.add(f"{site.prefix}merge_{index}", **data)
                self.connect([inputs[index]], key)
                state[index] = key, 0
        return state
