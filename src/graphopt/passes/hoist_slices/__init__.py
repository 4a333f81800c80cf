"""Takes slices, and other work that need not be repeated, out of loops."""

from typing import Annotated

from graphopt.analysis import op_kinds
from graphopt.analysis.frames import frames_in
from graphopt.ir import Graph, Node
from graphopt.passes.hoist_slices import preparing, siblings
from graphopt.passes.hoist_slices.invariants import Invariants
from graphopt.passes.hoist_slices.sites import FrameSite, LoopSite, WhileSite
from graphopt.passes.hoist_slices.steps import batch_products
from graphopt.rewriting import PassContext, Place, Stake, Try, apply_rules, register_pass
from graphopt.rewriting.loop_variables import own_functions

_MAX_ROUNDS = 16
# It serves TensorFlow only: other runtimes' recurrent ops match a loop as Keras wrote it.
_PLACE = Place(
    "loops",
    [
        Try(0.5, usual=True, onednn_gain=0.01, also=Stake(0.0, {"While"}, onednn_gain=0.2)),
        Try(0.0, "plain_while=false", usual=True, how="for oneDNN", onednn_gain=0.5),
    ],
    op_kinds.PRODUCTS | {"StridedSlice", "Merge"},
    after=["loop-caches"],
    doubt=0.005,
    does="hoist repeated work",
)


@register_pass("hoist-slices", place=_PLACE)
def hoist_slices(
    context: PassContext,
    *,
    plain_while: Annotated[
        bool, "run steps that cannot overlap in the plain While kernel, which oneDNN does not enter"
    ] = True,
) -> None:
    """Move invariant slices and the work around them in front of each loop, multiply all of a
    recurrent layer's inputs at once, and turn sibling slices of one tensor into one Split."""
    # Work that left an inner loop may be free to leave the next one.
    for _ in range(_MAX_ROUNDS):
        if not sum(_hoist_in(context, graph, plain_while) for graph in context.graphs):
            break
    apply_rules(context, siblings.RULES)


def _hoist_in(context: PassContext, graph: Graph, plain: bool) -> int:
    count = sum(_hoist_while(context, node, plain) for node in graph.find(*sorted(op_kinds.LOOPS)))
    frames = frames_in(graph)
    for index in range(len(frames)):
        with context.editing():
            site = FrameSite(context, frames[index])
            if _hoist(context, site, Invariants(context, site)):
                count += 1
                frames = frames_in(graph)
    return count


def _hoist_while(context: PassContext, node: Node, plain: bool, is_guarded: bool = False) -> bool:
    with own_functions(context, node):
        site = WhileSite.at(context, node, is_guarded)
        if site is None:
            return False
        site.may_go_plain = plain
        if preparing.inline_helpers(context, site):
            return True
        with context.editing():
            invariants = Invariants(context, site)
            if not invariants.needs_guard or not preparing.can_guard(context, site):
                return _hoist(context, site, invariants)
            invariants.discard()
        return _hoist_while(context, preparing.guard(context, site), plain, is_guarded=True)


def _hoist(context: PassContext, site: LoopSite, invariants: Invariants) -> bool:
    invariants.leave_what_could_fail()
    count = batch_products(context, site, invariants) + invariants.move()
    invariants.discard()
    if count:
        site.finish()
    return bool(count)
