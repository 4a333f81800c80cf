"""Edits that make a While loop ready to have work taken out of it."""

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.loops import LOWERING
from graphopt.ir import Graph, Node
from graphopt.ir.traversal import behind_identities
from graphopt.passes.hoist_slices.invariants import PRODUCTS, SLICES
from graphopt.passes.hoist_slices.sites import WhileSite
from graphopt.rewriting import PassContext
from graphopt.rewriting.building import Builder
from graphopt.rewriting.inlining import inline_call, inline_reported
from graphopt.rewriting.outlining import Piece, call_only_if, function_of, replace_with_call


def inline_helpers(context: PassContext, site: WhileSite) -> bool:
    """Open the calls that take an invariant and slice or multiply, as a cell's function does."""
    opened = False
    with context.editing():
        for node in site.nodes:
            function = calls.callee(context.program, node)
            if function is None or not any(_may_be_invariant(site, v.node) for v in node.inputs):
                continue
            ops = {op for graph in context.facts.calls.below([function]) for op in graph.op_types}
            if not ops.isdisjoint(SLICES | PRODUCTS):
                opened |= inline_reported(context, node, function)
    return opened


def _may_be_invariant(site: WhileSite, node: Node) -> bool:
    source = behind_identities(node.output(), ["ReadVariableOp"])
    return node.op == "Const" or source in site.entries


def can_guard(context: PassContext, site: WhileSite) -> bool:
    """XLA cannot take a TensorList or a variable out of a branch."""
    loop = site.loop
    return (
        context.facts.effects.of_function(loop.condition) is Effect.NONE
        and "variant" not in (loop.node.output_dtypes or ())
        and all(value.dtype != "resource" for value in Piece([loop.node]).outputs)
        and not any((value.dtype or "").endswith("_ref") for value in loop.node.inputs)
    )


def guard(context: PassContext, site: WhileSite) -> Node:
    """Turn `while c: body` into `if c: while c: body`, and return the loop in the branch."""
    facts, loop = context.facts, site.loop.node
    build, piece = Builder(loop), Piece([loop])
    context.applied(loop, "skip the loop when it runs zero times")
    taken = function_of(facts, piece, "loop_runs")
    skipped = function_of(facts, piece, "loop_skipped")
    _bypass_loop(skipped)
    verdict = site.loop.condition.results[0].inputs[0]
    test = build.node(
        "PartitionedCall", loop.inputs, f=site.loop.condition.name, Tout=[verdict.dtype]
    )
    call = replace_with_call(facts, piece, taken, loop.name + "/guarded")
    call_only_if(call, test.output(), skipped)
    call.set_attr("output_shapes", call.attr("_output_shapes"))
    if LOWERING in loop.attrs:
        call.set_attr(LOWERING, loop.attrs[LOWERING])
    inline_call(context, test, site.loop.condition)
    return taken.find(*op_kinds.LOOPS)[0]


def _bypass_loop(function: Graph) -> None:
    (loop,) = function.find(*op_kinds.LOOPS)
    function.hand_over_reads(loop, dict(enumerate(loop.inputs)))
    for node in (*function.control_outputs(loop), loop):
        function.remove(node)
