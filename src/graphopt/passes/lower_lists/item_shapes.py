"""A list learns the shape of its items from the first one. A tensor has to know it beforehand."""

from functools import reduce

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.fact import merged_shape
from graphopt.analysis.variables import behind_identities
from graphopt.ir import ARGUMENT, Graph, Node, Value, types
from graphopt.ir.traversal import ancestors, post_order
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
    elif (item := _first_item(context, source, writes)) is not None:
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


def _first_item(context: PassContext, source: Node, writes: list[Node]) -> Value | None:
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
            item = behind_identities(write.inputs[2])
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
            twin = loop.graph.add_copy(node, f"{loop.name}/first/{node.name}")
            loop.graph.set_inputs(twin, [twins[value] for value in node.inputs])
            twins.update(zip(node.outputs, twin.outputs, strict=True))
    return twins[item]
