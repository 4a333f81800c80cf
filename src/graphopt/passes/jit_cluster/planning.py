"""Decides which nodes form which clusters, and why the others stay outside."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import networkx as nx

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.compilability import GUARDS_SIZE, Compilability
from graphopt.analysis.frames import v1_nesting
from graphopt.analysis.loops import Loop
from graphopt.analysis.variability import Flow, Variability, Varies
from graphopt.ir import Graph, Node, Program, Value, types
from graphopt.ir.node import INTERFACE_OPS
from graphopt.ir.traversal import ancestors, post_order
from graphopt.passes.jit_cluster.fallback import first_step_test
from graphopt.passes.jit_cluster.partition import convex_groups, inseparable_units
from graphopt.passes.jit_cluster.selection import VIEWS, Selection, fused_followers
from graphopt.passes.jit_cluster.structure import Hasher
from graphopt.rewriting import PassContext
from graphopt.rewriting.outlining import Piece

CLUSTER_STEM = "xla_cluster"
# They cost nothing outside, and a variable that is read there keeps its order and its gradient.
_SOURCES = (
    INTERFACE_OPS
    | op_kinds.PLACEHOLDERS
    | op_kinds.VARIABLES
    | op_kinds.ops("Const NoOp ReadVariableOp")
)
_SILENT = ""


@dataclass(frozen=True)
class Cluster(Piece):
    key: str
    """The same for clusters of the same ops and shapes, whatever their names and weights."""
    size: int
    calls: int
    """How many places of the signature run it."""
    flow: Flow
    guard: Loop | None = None
    """A loop in it that must stay with TensorFlow whenever it takes no step."""


class Planner:
    def __init__(self, context: PassContext, selection: Selection) -> None:
        self.found_scope = False
        self.has_scraps = False
        self._context = context
        self._program = context.program
        self._selection = selection
        self._variability = Variability(context.facts)
        self._roots = dict.fromkeys(_entry_points(context))
        self._compilability = Compilability(context.facts, self._roots)
        self._hasher = Hasher(context.facts, exact=False)
        # For each graph that TensorFlow itself still runs, how its arguments vary.
        self._entered: dict[Graph, list[Varies]] = {}
        self._in_scope: set[Graph] = set()
        self._guards: dict[Node, Loop] = {}

    def clusters(self) -> list[Cluster]:
        call_graph, editable = self._context.facts.calls, set(self._context.graphs)
        found: list[Cluster] = []
        for graph in reversed(call_graph.bottom_up):
            if graph not in editable or calls.header_flag(graph, calls.MUST_COMPILE):
                continue
            if graph not in self._entered and graph not in self._roots:
                continue
            flow = self._variability.flow(graph, self._entered.get(graph))
            clusters = list(self._clusters_in(flow))
            self._enter_bodies(flow, {node for cluster in clusters for node in cluster.nodes})
            found += clusters
        return found

    def _enter_bodies(self, flow: Flow, compiled: set[Node]) -> None:
        for node in calls.call_sites(self._program, flow.graph):
            if node not in compiled and not is_compiled(self._program, node):
                for inner in flow.enter(node):
                    before = self._entered.get(inner.graph, inner.arguments)
                    merged = [a | b for a, b in zip(before, inner.arguments, strict=True)]
                    self._entered[inner.graph] = merged
                    if self._is_in_scope(node):
                        self._in_scope.add(inner.graph)

    def _clusters_in(self, flow: Flow) -> Iterator[Cluster]:
        context, graph, wanted = self._context, flow.graph, self._selection
        units = inseparable_units(graph)
        colours = self._colours(flow, units)
        left = set(colours)
        for group in convex_groups(units, colours):
            piece = Piece(_without_idle_views(group))
            size = sum(self._size(flow, node) for node in piece.nodes)
            if not size or not piece.outputs:
                continue
            if size < wanted.min_size:
                context.declined(
                    piece.nodes[-1], f"the cluster is below min_size={wanted.min_size}"
                )
                continue
            left -= piece.members
            key = self._hasher.of(piece)
            if wanted.keys is None or key in wanted.keys:
                guard = next(filter(None, map(self._guards.get, piece.nodes)), None)
                yield Cluster(piece.nodes, key, size, context.calls_of(graph), flow, guard)
        if wanted.keys is None:
            parts = nx.weakly_connected_components(graph.nx.subgraph(node.name for node in left))
            sizes = (sum(self._size(flow, graph[name]) for name in part) for part in parts)
            self.has_scraps |= any(size >= wanted.min_size for size in sizes)

    def _colours(self, flow: Flow, units: list[list[Node]]) -> dict[Node, Hashable]:
        """The nodes that may be compiled. Only those of one colour can share a cluster."""
        graph = flow.graph
        audiences = self._audiences(graph)
        nesting = v1_nesting(graph) if graph.find(*op_kinds.V1_CONTROL_FLOW) else {}
        colours: dict[Node, Hashable] = {}
        fused: set[Node] = set()
        for unit in units:
            needed = [node for node in unit if node in audiences]
            if not needed or not any(map(self._is_in_scope, unit)):
                continue
            if self._selection.ops == "loops" and not any(n.op in op_kinds.LOOPS for n in unit):
                continue
            reasons = {}
            for node in unit:
                if nesting.get(node) or node.op in op_kinds.V1_CONTROL_FLOW:
                    reasons[node] = "it is part of v1 control flow, which XLA cannot compile"
                elif node in fused:
                    reasons[node] = "TensorFlow fuses it into the op before it"
                elif (reason := self._obstacle(flow, node, len(unit) > 1)) is not None:
                    reasons[node] = reason
            reasons = reasons or self._unit_obstacles(flow, unit)
            if not reasons:
                device = next((node.device for node in unit if node.device), "")
                audience = frozenset().union(*(audiences[node] for node in needed))
                guard = next((node for node in unit if node in self._guards), None)
                colours.update(dict.fromkeys(unit, (device, audience, guard)))
            for node, reason in reasons.items():
                if reason:
                    self._context.declined(node, reason)
                if self._selection.keep_fusions:
                    fused.update(fused_followers(node))
        return colours

    def _unit_obstacles(self, flow: Flow, unit: list[Node]) -> dict[Node, str]:
        sizes = self._compilability.sizes
        loops = [loop for node in unit if (loop := flow.loop(node))]
        if len(unit) > 1 and not any(map(flow.enter, unit)):
            return {unit[-1]: "a compiled TensorList has no gradient"}
        for loop in loops:
            if sizes.guards_size(loop.node):
                is_counted = len(loops) == 1 and sizes.is_guarded_by_counters(loop.node)
                if not is_counted or not first_step_test(loop, Piece(unit)):
                    return {loop.node: GUARDS_SIZE}
                self._guards[loop.node] = loop
        return {}

    def _obstacle(self, flow: Flow, node: Node, holds_list: bool) -> str | None:
        program, function = self._program, calls.callee(self._program, node)
        if node.op in _SOURCES or node.name in node.graph.fed:
            is_interface = holds_list and node.op in INTERFACE_OPS
            return "a TensorList cannot enter or leave XLA" if is_interface else _SILENT
        if node.op in VIEWS and {"resource", "string"} & set(node.output_dtypes or ()):
            return _SILENT
        if _is_cluster(program, node) or function in self._context.facts.calls.exposed:
            return _SILENT  # An exported function gets clusters of its own, for all its callers.
        if reason := self._compilability.obstacle(flow, node):
            is_entered = function is not None and not calls.must_compile(program, node)
            return _SILENT if is_entered else reason
        inner = self._context.facts.calls.functions_of([node]) if flow.enter(node) else {}
        for op in (node.op, *(op for graph in inner for op in graph.op_types)):
            if op not in program.functions and not self._selection.allows(op):
                return f"ops={self._selection.ops} leaves out {op}"
        return None

    def _is_in_scope(self, node: Node) -> bool:
        scope = self._selection.scope
        is_inside = scope is None or node.graph in self._in_scope or bool(scope.search(node.name))
        self.found_scope |= is_inside
        return is_inside

    def _audiences(self, graph: Graph) -> dict[Node, frozenset[Hashable]]:
        """For each live node, the sets of inputs that come with the fetches that need it.

        A cluster runs whole, so it must not need a placeholder that one of its fetches lacks.
        """
        if graph.is_function:
            return dict.fromkeys(calls.live_nodes(graph), frozenset())
        audiences: dict[Node, frozenset[Hashable]] = {}
        for signature in self._context.signatures:
            for output in self._program.main_nodes(*(r.tensor for r in signature.outputs.values())):
                needed = ancestors([output], {r.node_name for r in signature.inputs.values()})
                feeds = frozenset(node.name for node in needed if node.name in graph.fed)
                audiences.update({n: audiences.get(n, frozenset()) | {feeds} for n in needed})
        return audiences

    def _size(self, flow: Flow, node: Node) -> int:
        """The number of ops that compute on data."""
        if node.op in VIEWS or node.op in _SOURCES:
            return 0
        if inner := flow.enter(node):
            if is_compiled(self._program, node):
                return 0
            count = sum(self._size(body, inside) for body in inner for inside in body.graph)
            return count + (node.op in op_kinds.LOOPS)
        return any(flow.of(v) or v.dtype not in types.INDEX_TYPES for v in node.outputs)


def _entry_points(context: PassContext) -> list[Graph]:
    call_graph, graphs = context.facts.calls, context.graphs
    editable = set(graphs)
    return [
        graph
        for graph in graphs
        if graph in call_graph.exposed
        or not any(site.graph in editable for site in call_graph.callers[graph])
    ]


def _is_cluster(program: Program, node: Node) -> bool:
    return any(body.name.startswith(CLUSTER_STEM) for body in calls.bodies(program, node))


def is_compiled(program: Program, node: Node) -> bool:
    return calls.must_compile(program, node) or _is_cluster(program, node)


def _without_idle_views(nodes: list[Node]) -> list[Node]:
    """XLA gives each output its own memory, so it would copy for a view that TensorFlow shares."""
    members = set(nodes)

    def is_shared(value: Value) -> bool:
        while value.node in members and members.issuperset(value.readers):
            if value.node.op not in VIEWS:
                return False
            value = value.node.inputs[value.port]
        return True

    for node in reversed(nodes):
        is_last = members.isdisjoint(node.graph.successors(node))
        is_view = node.op in VIEWS and node.op != "IdentityN" and node.output().dtype != "variant"
        if is_last and is_view and (node.op == "Identity" or is_shared(node.inputs[0])):
            members.remove(node)
    return _in_order_of_use([node for node in nodes if node in members])


def _in_order_of_use(nodes: list[Node]) -> list[Node]:
    """An order that follows from the wiring, so that repeated blocks get the same one."""
    members = set(nodes)
    ends = [node for node in nodes if members.isdisjoint(node.graph.successors(node))]

    def sources(node: Node) -> list[Node]:
        return [p for p in (*(v.node for v in node.inputs), *node.control_inputs) if p in members]

    return post_order(ends, sources)


def summary(cluster: Cluster) -> str:
    ops = Counter(node.op for node in cluster.nodes if node.op not in VIEWS)
    loops = [op for op in ops if op in op_kinds.LOOPS]
    common = [op for op, _ in ops.most_common(4) if op not in loops]
    listed = ", ".join(f"{ops[op]} {op}" for op in (*loops, *common))
    more = ", ..." if len(ops) > len(loops) + len(common) else ""
    return f"cluster {cluster.key}: {cluster.size} ops ({listed}{more})"
