"""TensorLists as plain tensors, which other runtimes can carry through a loop."""

from collections.abc import Callable

from graphopt.ir import Node, Value, interface
from graphopt.passes.lower_lists.appending import appended_form
from graphopt.passes.lower_lists.families import Family, find_families
from graphopt.passes.lower_lists.item_shapes import declare_item_shape, keep_checks
from graphopt.rewriting import PassContext, Place, register_pass
from graphopt.rewriting.building import Builder
from graphopt.rewriting.replacing import replace_node


@register_pass("lower-lists", place=Place("lower"))
def lower_lists(context: PassContext) -> None:
    """Hold each TensorList that has a fixed length, or that a loop appends to, in one tensor."""
    _drop_unread(context)
    with context.editing():
        forms = [(f, appended_form(context, f)) for f in find_families(context) if f.is_contained]
    for family, form in forms:
        if form is not None:
            context.applied(family.sources[0], "growing list to tensor")
            _lower(family, form)
    with context.editing():
        sized = {
            node: declare_item_shape(context, node, family)
            for family in find_families(context)
            if family.obstacle is None
            for node in family.sources
        }
    lowered = []
    with context.editing():
        for family in find_families(context):
            reason = family.obstacle
            if reason is None and not all(sized.get(node) for node in family.sources):
                reason = "the shape of the list's items is not known before the loop"
            for node in family.sources:
                if reason is None:
                    context.applied(node, "list to tensor")
                else:
                    context.declined(node, reason)
            if reason is None:
                keep_checks(context.facts, family)
                lowered.append(family)
    for family in lowered:
        _lower(family, _as_tensor_op)


def _drop_unread(context: PassContext) -> None:
    """Tracing TensorArray.unstack leaves the empty list behind."""
    for graph in context.graphs:
        for node in graph.find("TensorListReserve"):
            if not graph.successor_count(node) and node.name not in graph.pinned:
                context.applied(node, "drop unread list")
                graph.remove(node)


def _lower(family: Family, form: Callable[[Node, str], Value]) -> None:
    dtype = family.sources[0].attr("element_dtype")
    for value in family.values:
        if value.node not in family.operations:
            interface.retype_value(value, dtype)
        for reader, slot in value.node.graph.uses(value):
            interface.retype_read(reader, slot, dtype)
    for node in family.operations:
        replace_node(node, [form(node, dtype)])


def _as_tensor_op(node: Node, dtype: str) -> Value:
    """The types are spelled out, since the node's list may not be a tensor yet."""
    build, inputs = Builder(node), node.inputs
    if node.op == "TensorListReserve":
        item_shape, length = build.cast(inputs[0], "int32"), build.reshape(inputs[1], [1])
        shape = build.op("ConcatV2", [length, item_shape], 0)
        return build.op("Fill", shape, build.const(0, dtype))
    if node.op == "TensorListGetItem":
        return build.op("GatherV2", inputs[0], inputs[1], build.const(0), Tparams=dtype)
    if node.op == "TensorListSetItem":
        index, rows = build.reshape(inputs[1], [1, 1]), [inputs[2], build.const(0)]
        return build.op(
            "TensorScatterUpdate", inputs[0], index, build.op("ExpandDims", *rows), T=dtype
        )
    if node.op == "TensorListLength":
        return build.size_of(build.op("Identity", inputs[0], T=dtype), 0)
    return build.op("Identity", inputs[0], T=dtype)
