"""Tidies a graph without changing what it computes or how it trains."""

from typing import Annotated

from graphopt.analysis import calls, op_kinds
from graphopt.ir import Graph
from graphopt.passes.simplify import folding, identities, merging, reshapes
from graphopt.rewriting import PassContext, apply_rules, cleanup, register_pass, shape_checks
from graphopt.rewriting.inlining import inline_all_calls, inline_taken
from graphopt.rewriting.place import Place, Try

_MAX_ROUNDS = 8
_PLACE = Place(
    "tidy",
    [Try(0.1, "share_bodies=true", usual=True)],
    serves="any",
    again="clean",
    foreseen=False,
    does="tidy the graph",
)


@register_pass("simplify", place=_PLACE)
def simplify(
    context: PassContext,
    *,
    share_bodies: Annotated[
        bool, "keep the call in a function that only forwards to another exported one"
    ] = False,
) -> None:
    """Inline calls, fold constants and shape arithmetic, merge repeated work, and drop
    identities, cancelling transposes and reshapes, and dead nodes."""
    call_graph = context.facts.calls
    callers, exposed = call_graph.callers, call_graph.exposed
    uncalled = {graph for graph in context.graphs if not callers[graph]}
    with context.editing():
        for graph in context.graphs:
            called = (calls.callee(context.program, site) for site in graph.find(*op_kinds.CALLS))
            shares = calls.only_forwards(graph) and exposed.issuperset(called)
            if not (share_bodies and shares):
                inline_all_calls(context, graph)
    shape_checks.note_skipped(context)  # Grappler inlines calls too.
    for _ in range(_MAX_ROUNDS):
        call_graph = context.facts.calls
        in_use = call_graph.below([context.program.main, *call_graph.exposed, *uncalled])
        graphs = [graph for graph in context.graphs if graph in in_use]
        rules = [folding.rule_for(graphs), *identities.RULES, *reshapes.RULES]
        applied = apply_rules(context, rules, graphs)
        # Rules reach their own fixed point. Only these steps can give them more to do.
        with context.editing():
            opened = sum(inline_taken(context, graph) for graph in graphs)
        with context.editing():
            opened += sum(_tidy(context, graph) for graph in graphs)
        # So can fresh facts: a size that is named after a replaced node equals no new one.
        if not opened and not (applied and any(map(_computes_a_target, graphs))):
            return


def _tidy(context: PassContext, graph: Graph) -> int:
    """Returns the number of edits that may let a rule match."""
    cleanup.drop_unread(context, graph.find("ReadVariableOp"))
    for node in cleanup.drop_dead_nodes(context, graph):
        context.applied(node, "drop dead node")
    waits = cleanup.drop_idle_waits(context, graph)
    for node in [*waits, *cleanup.drop_dead_nodes(context, graph)]:
        context.applied(node, "drop dead node")
    return len(waits) + merging.merge_duplicates(context, graph)


def _computes_a_target(graph: Graph) -> bool:
    return any(node.inputs[1].node.op != "Const" for node in graph.find("Reshape"))
