"""A list learns its items' shape from the first, and checks it. A tensor has to be told both."""

from functools import reduce

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.fact import merged_shape
from graphopt.analysis.facts import Facts
from graphopt.ir import ARGUMENT, Graph, Node, Value, types
from graphopt.ir.traversal import ancestors, behind_identities, post_order
from graphopt.passes.lower_lists.families import Family
from graphopt.rewriting import PassContext
from graphopt.rewriting.building import Builder


def declare_item_shape(context: PassContext, source: Node, family: Family) -> bool:
    """Make a TensorListReserve's first input the whole shape. False when nothing tells it."""
    if source.op != "TensorListReserve":
        return True
    build, facts = Builder(source), context.facts
    writes = [node for node in family.operations if node.op == "TensorListSetItem"]
    written = [facts.of(write.inputs[2]).shape for write in writes] or [None]
    handle = facts.of(source.output()).handle
    shape = merged_shape(handle.shape if handle else None, reduce(types.common_shape, written))
    if shape is not None and None not in shape:
        source.graph.set_input(source, 0, build.const(shape, "int32"))
    elif (item := first_item(context, source, writes)) is not None:
        sizes = build.op("Shape", item)
        if shape is not None:
            sizes = build.vector(
                [build.size_of(item, axis) if n is None else n for axis, n in enumerate(shape)]
            )
        source.graph.set_input(source, 0, sizes)
    else:
        return False
    source.set_attr("shape_type", "int32")
    return True


def first_item(context: PassContext, source: Node, writes: list[Node]) -> Value | None:
    """A value outside any loop, with the shape of what is written first."""
    for write in (write for write in writes if write.inputs[0].node is source):
        if source not in ancestors([write.inputs[2].node]):
            return write.inputs[2]
    for loop in source.output().readers:
        if loop.op not in op_kinds.LOOPS:
            continue
        body = calls.bodies(context.program, loop)[1]
        returned = [behind_identities(result.inputs[0]) for result in body.results]
        for write in (write for write in writes if write.graph is body):
            item = behind_identities(write.inputs[-1])
            if item in returned:  # A recurrent layer's output is its next state.
                return loop.inputs[returned.index(item)]
            if (repeated := _first_step(context, loop, body, item)) is not None:
                return repeated
    return None


def _first_step(context: PassContext, loop: Node, body: Graph, item: Value) -> Value | None:
    """Computes `item` once more, before the loop."""
    twins = {a.output(): value for a, value in zip(body.arguments, loop.inputs, strict=True)}
    needed = post_order([item.node], lambda node: (value.node for value in node.inputs))
    for node in needed:
        reads_new_list = node.op == ARGUMENT and twins[node.output()].node.op == "TensorListReserve"
        makes_list = node.op != ARGUMENT and "variant" in (node.output_dtypes or ())
        if reads_new_list or makes_list or context.facts.effects.of(node) is Effect.WRITES:
            return None
    for node in needed:
        if node.op != ARGUMENT:
            loop.graph.add_twin(node, twins, f"{loop.name}/first/{node.name}")
    return twins[item]


def keep_checks(facts: Facts, family: Family) -> None:
    """Add an EnsureShape for each check that is not sure to pass."""
    lengths = {_length(facts, source) for source in family.sources}
    for node in family.operations:
        if node.op == "TensorListFromTensor":
            _check_items(facts, node)
        elif node.op == "TensorListStack":
            count, shape = node.attr("num_elements"), facts.of(node.output()).shape
            if count >= 0 and lengths != {count} and shape:
                wanted = (count, *[None] * (len(shape) - 1))
                checked = Builder(node).op("EnsureShape", node.output(), shape=wanted)
                node.graph.redirect(node.output(), checked)


def _length(facts: Facts, source: Node) -> int | None:
    if source.op == "TensorListReserve":
        return facts.of(source.inputs[1]).integer
    return (facts.of(source.inputs[0]).shape or (None,))[0]


def _check_items(facts: Facts, node: Node) -> None:
    tensor, declared = node.inputs[0], facts.of(node.inputs[1]).small
    if declared is None or not declared.ndim:
        return
    wanted = (None, *(None if size < 0 else size for size in declared.tolist()))
    found = facts.of(tensor).shape or ()
    if len(found) != len(wanted) or any(
        size not in (None, known) for size, known in zip(wanted, found, strict=True)
    ):
        node.graph.set_input(node, 0, Builder(node).op("EnsureShape", tensor, shape=wanted))
