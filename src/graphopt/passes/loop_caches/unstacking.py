"""Gives keys and values that share one loop variable a variable each."""

from graphopt.analysis.loops import Loop
from graphopt.ir import Node
from graphopt.rewriting import PassContext, cleanup
from graphopt.rewriting.building import Builder
from graphopt.rewriting.loop_variables import add_invariant, drop_unused_invariants


def unstack_caches(context: PassContext, node: Node) -> None:
    """Taking a stacked cache apart copies all of it, at every step."""
    loop = Loop.at(context.facts.scope(node.graph), node)
    stacked = [i for i in range(len(node.inputs)) if _is_stacked_cache(loop, i)] if loop else []
    if loop is None or not stacked:
        return
    shapes = [(loop.in_body.arguments[index].shape or ())[1:] for index in stacked]
    for index, shape in zip(stacked, shapes, strict=True):
        context.applied(loop.next_value(index).node, "carry keys and values apart")
        _unstack(loop, index, shape)
    cleanup.drop_dead_nodes(context, loop.body)
    drop_unused_invariants(context.program, node)


def _is_stacked_cache(loop: Loop, index: int) -> bool:
    argument, update = loop.body.arguments[index].output(), loop.next_value(index).node
    if update.op != "XlaDynamicUpdateSlice" or update.inputs[0] != argument:
        return False
    entry, others = update.inputs[1].node, [r for r in argument.readers if r is not update]
    return (
        [(n.op, n.attr("axis")) for n in (entry, *others)] == [("Pack", 0), ("Unpack", 0)]
        and len(entry.inputs) == others[0].attr("num")
        and len(update.output().readers) == 1
        and bool(loop.in_body.arguments[index].shape)
        and not loop.condition.successor_count(loop.condition.arguments[index])
        and loop.node.name not in loop.node.graph.pinned
    )


def _unstack(loop: Loop, index: int, shape: tuple[int | None, ...]) -> None:
    node, body = loop.node, loop.body
    argument, update = body.arguments[index].output(), loop.next_value(index).node
    (unpack,) = (reader for reader in argument.readers if reader is not update)
    outside, inside = Builder(node), Builder(update)
    firsts = outside.node("Unpack", node.inputs[index], num=unpack.attr("num")).outputs
    place = inside.op("Slice", update.inputs[2], inside.const([1]), inside.const([len(shape)]))
    lasts = []
    for old, first, entry in zip(unpack.outputs, firsts, update.inputs[1].node.inputs, strict=True):
        cache = add_invariant(node, loop.condition, body, first, shape)
        body.redirect(old, cache)
        body.set_input(body.results[-1], 0, inside.like(update, [cache, entry, place]).output())
        lasts.append(node.outputs[-1])
    if node.output(index).readers:
        node.graph.redirect(node.output(index), outside.op("Pack", lasts))
    body.set_input(body.results[index], 0, argument)
