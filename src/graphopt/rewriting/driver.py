"""Applies rules until none matches."""

from collections import deque
from collections.abc import Iterable, Sequence

from graphopt.errors import PassError
from graphopt.ir import Graph, Node
from graphopt.ir.traversal import topological_order
from graphopt.rewriting import cleanup, commit, guards, padding, sketches
from graphopt.rewriting.context import PassContext
from graphopt.rewriting.patterns import Match, Rule
from graphopt.rewriting.regions import RegionRecorder, site_kind
from graphopt.rewriting.rewriter import DeclinedError, Rewriter

_REWRITES_PER_NODE = 50


def apply_rules(
    context: PassContext, rules: Sequence[Rule], graphs: Iterable[Graph] | None = None
) -> int:
    """Returns the number of rewrites. At one node, earlier rules come first."""
    by_op: dict[str, list[Rule]] = {}
    for rule in rules:
        for op in rule.pattern.ops:
            by_op.setdefault(op, []).append(rule)
    regions = RegionRecorder()
    graphs = context.graphs if graphs is None else graphs
    with context.editing():
        return sum(_rewrite_graph(context, graph, by_op, regions) for graph in graphs)


def _rewrite_graph(
    context: PassContext, graph: Graph, by_op: dict[str, list[Rule]], regions: RegionRecorder
) -> int:
    if by_op.keys().isdisjoint(graph.op_types):
        return 0
    pending = deque(node for node in topological_order(graph) if node.op in by_op)
    queued = set(pending)
    count, limit = 0, _REWRITES_PER_NODE * len(graph)
    while pending:
        node = pending.popleft()
        queued.remove(node)
        touched = _rewrite_node(context, node, by_op[node.op], regions) if node in graph else None
        if touched is None:
            continue
        count += 1
        if count > limit:
            raise PassError(f"The rules of {context.report.name} undo each other at {node.name}.")
        for neighbour in reversed(touched):
            if neighbour.op in by_op and neighbour not in queued:
                queued.add(neighbour)
                pending.appendleft(neighbour)
    if count:
        cleanup.drop_unread(context, graph.find("ReadVariableOp"))
    return count


def _rewrite_node(
    context: PassContext, node: Node, rules: list[Rule], regions: RegionRecorder
) -> list[Node] | None:
    for rule in rules:
        for match in rule.pattern.match(node.output(), Match()):
            rw, edits = Rewriter(context, node, match), node.graph.edits.count
            try:
                doomed = _stage(rw, rule, match)
            except DeclinedError as reason:
                context.declined(node, str(reason))
                doomed = None
            if doomed is None:
                rw.roll_back()
                node.graph.edits.count = edits
                continue
            is_recorded = rule.checked and context.settings.records_regions
            region = regions.record(rw, rule.name) if is_recorded else None
            sketches.record(rw, rule.name, doomed)
            context.applied(node, rule.name)
            if region is not None:
                region.stands_for.append(context.report.applied_sites[-1])
            return commit.commit(rw, doomed)
    return None


def _stage(rw: Rewriter, rule: Rule, match: Match) -> dict[Node, None] | None:
    """The nodes that the edit removes; None when there is no edit."""
    outputs = rule.build(rw, **match.bindings)
    if outputs is None:
        return None
    rw.replace(rw.root, outputs)
    commit.drop_unused(rw)
    padding.settle_padding(rw)
    doomed = guards.left_unread(rw)
    if commit.changes_nothing(rw, doomed):
        return None
    guards.check(rw, doomed, rule.stateful)
    if skipped := rw.context.settings.skipped_sites:
        rw.require(site_kind(rw, rule.name) not in skipped, "skip_sites names this kind of site")
    return doomed
