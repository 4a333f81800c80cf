"""Turns clusters into calls that TensorFlow must compile."""

from collections import Counter
from collections.abc import Sequence

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.compilability import Compilability, misplaced_slice, missing_kernel
from graphopt.analysis.loops import LOWERING
from graphopt.analysis.shape_branches import timed_arms
from graphopt.analysis.variability import Flow, Variability
from graphopt.ir import Graph, Node, Program, interface, types
from graphopt.ir.node import INTERFACE_OPS
from graphopt.ir.traversal import reachable, topological_order
from graphopt.passes.jit_cluster.caveats import record_caveats
from graphopt.passes.jit_cluster.fallback import loop_starts
from graphopt.passes.jit_cluster.planning import CLUSTER_STEM, Cluster, summary
from graphopt.passes.jit_cluster.structure import Hasher
from graphopt.rewriting import PassContext
from graphopt.rewriting.outlining import Piece, call_only_if, function_of, replace_with_call

_OUTSIDE = INTERFACE_OPS | op_kinds.VARIABLES | {"Const"}
_MAX_LISTED = 12


def compile_clusters(context: PassContext, clusters: Sequence[Cluster]) -> None:
    """Equal clusters share one function, which XLA then compiles once."""
    facts, hasher = context.facts, Hasher(context.facts, exact=True)
    functions: dict[str, Graph] = {}
    chosen = []
    fallbacks = {}
    # Everything is described first, while each cluster still reads the nodes that facts know.
    with context.editing():
        for cluster in clusters:
            digest = hasher.of(cluster)
            if digest not in functions:
                functions[digest] = function_of(facts, cluster, f"{CLUSTER_STEM}_{cluster.key}")
            chosen.append(functions[digest])
            if cluster.guard:
                plain = function_of(facts, cluster, CLUSTER_STEM)
                fallbacks[cluster.nodes[-1]] = loop_starts(cluster.guard, cluster), plain
            context.applied(cluster.nodes[-1], summary(cluster))
        _note_clusters(context, clusters)
        record_caveats(
            context, [(cluster.flow, node) for cluster in clusters for node in cluster.nodes]
        )
    branches = []
    for cluster, function in zip(clusters, chosen, strict=True):
        name = f"{cluster.nodes[-1].name}/{CLUSTER_STEM}"
        call = replace_with_call(facts, cluster, function, name)
        _require_xla(context.program, call, function)
        if cluster.guard:
            branches.append((call, *fallbacks[cluster.nodes[-1]]))
    for call, starts, plain in branches:
        piece = Piece([call])  # The arm holds the call, which is what asks for XLA.
        arm = function_of(context.facts, piece, CLUSTER_STEM)
        call_only_if(replace_with_call(context.facts, piece, arm, call.name), starts, plain)


def compile_signatures(context: PassContext) -> bool:
    """As `jit_compile=True` on each signature, unless XLA would refuse one of its ops.

    False, with nothing compiled, where XLA would take them but could answer differently.
    """
    program, served = context.program, context.served_nodes
    if context.settings.timed_only:
        graphs = timed_arms(program)
    elif program.object_graph is None:
        graphs = [program.main]
    else:
        graphs = list(dict.fromkeys(filter(None, (calls.callee(program, n) for n in served))))
    accepted = []
    for graph in graphs:
        nodes = [
            node
            for node in topological_order(graph)
            if (graph.is_function or node in served) and not _stays_outside(context, node)
        ]
        work = [node for node in nodes if node.op not in ("Identity", "IdentityN", "NoOp")]
        if all(node.attr(calls.MUST_COMPILE) for node in work) or _refused(context, nodes):
            continue
        flow = Variability(context.facts).flow(graph)
        if _is_unsafe(context, flow, nodes):
            return False
        accepted.append((flow, nodes, work))
    record_caveats(context, [(flow, node) for flow, nodes, _ in accepted for node in nodes])
    with context.editing():
        for flow, nodes, work in accepted:
            graph = flow.graph
            context.applied(work[-1], "compile the whole signature")
            callee = calls.callee(program, work[0])
            if callee is not None and len(work) == 1 and calls.only_forwards(graph):
                _require_xla(program, work[0], callee)
            else:
                piece = Piece(nodes)
                function = function_of(context.facts, piece, CLUSTER_STEM)
                call = replace_with_call(context.facts, piece, function, CLUSTER_STEM)
                _require_xla(program, call, function)
    return True


def _is_unsafe(context: PassContext, flow: Flow, nodes: list[Node]) -> bool:
    compilability = Compilability(context.facts, [flow.graph], whole=True)
    for node in nodes:
        if reason := compilability.nested_obstacle(flow, node):
            context.declined(node, reason)
            context.note(f"The signature is compiled in parts, not whole: {reason}.")
            return True
    return False


def _stays_outside(context: PassContext, node: Node) -> bool:
    if node.op == "Const" and node.control_inputs:
        return False
    is_fed = node.name in node.graph.fed
    return node.op in _OUTSIDE or is_fed or context.facts.effects.reads_ref(node)


def _refused(context: PassContext, nodes: list[Node]) -> bool:
    inner = [node for graph in context.facts.calls.functions_of(nodes) for node in graph]
    reasons = {n: r for n in (*nodes, *inner) if (r := missing_kernel(context.program, n))}
    loops = [node for node in (*nodes, *inner) if node.op in op_kinds.LOOPS]
    for graph in context.facts.calls.functions_of(loops):
        for node in graph.find("StridedSlice"):
            if reason := misplaced_slice(context.facts.scope(graph), node):
                reasons[node] = reason
    for node, reason in reasons.items():
        context.declined(node, reason)
    if reasons:
        context.note("XLA cannot compile the whole signature. Without whole=true, it goes around.")
    return bool(reasons)


def _require_xla(program: Program, call: Node, function: Graph) -> None:
    def called(graph: Graph) -> list[Graph]:
        return [f for site in calls.call_sites(program, graph) for f in calls.bodies(program, site)]

    # As tracing for XLA leaves them: a Session would otherwise turn them into v1 control flow,
    # and sizes from outside would not count as constants in their bodies.
    for graph in reachable([function], called):
        for node in graph.find(*op_kinds.LOOPS, *op_kinds.BRANCHES):
            node.drop_attrs(LOWERING)
            node.set_attr("_xla_propagate_compile_time_consts", True)
        for loop in graph.find(*op_kinds.LOOPS):
            for body in calls.bodies(program, loop)[1:]:
                _expose_invariants(body)
    call.set_attr(calls.MUST_COMPILE, True)
    interface.mark(function, *calls.COMPILE_MARKS)


def _expose_invariants(body: Graph) -> None:
    """XLA takes a size from outside a loop for a constant only if it is returned directly."""
    for index in calls.invariants(body):
        if (argument := body.arguments[index].output()).dtype in types.INDEX_TYPES:
            body.set_input(body.results[index], 0, argument)


def _note_clusters(context: PassContext, clusters: Sequence[Cluster]) -> None:
    served = [cluster for cluster in clusters if cluster.calls] or clusters
    counts = Counter(cluster.key for cluster in served)
    kinds = sorted({c.key: c for c in served}.values(), key=lambda c: -c.size * counts[c.key])
    for cluster in kinds[:_MAX_LISTED]:
        count = counts[cluster.key]
        context.note(summary(cluster) + (f", in {count} places" if count > 1 else ""))
    if len(kinds) > _MAX_LISTED:
        context.note(f"and {len(kinds) - _MAX_LISTED} more kinds of cluster; --explain lists them")
