"""TensorLists as plain tensors, which other runtimes can carry through a loop."""

from graphopt.analysis import op_kinds
from graphopt.ir import ARGUMENT, RESULT, Node, Value, interface
from graphopt.passes.lower_lists.families import Family, find_families
from graphopt.passes.lower_lists.item_shapes import declare_item_shape, keep_checks
from graphopt.rewriting import PassContext, Place, register_pass
from graphopt.rewriting.building import Builder
from graphopt.rewriting.replacing import replace_node

_RECORDED = ("_output_shapes", "_handle_shapes", "_handle_dtypes")


@register_pass("lower-lists", place=Place("lower"))
def lower_lists(context: PassContext) -> None:
    """Hold each TensorList of fixed length in one tensor, in the loops that use it too."""
    _drop_unread(context)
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
        _lower(family)


def _drop_unread(context: PassContext) -> None:
    """Tracing TensorArray.unstack leaves the empty list behind."""
    for graph in context.graphs:
        for node in graph.find("TensorListReserve"):
            if not graph.successor_count(node) and node.name not in graph.pinned:
                context.applied(node, "drop unread list")
                graph.remove(node)


def _lower(family: Family) -> None:
    dtype = family.sources[0].attr("element_dtype")
    for value in family.values:
        _retype_output(value, dtype)
        for reader, slot in value.node.graph.uses(value):
            _retype_input(reader, slot, dtype)
    for node in family.operations:
        replace_node(node, [_as_tensor_op(node, dtype)])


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


def _retype_output(value: Value, dtype: str) -> None:
    node, port = value
    node.extra = None
    node.drop_attrs(*_RECORDED)
    if node.op in ("Identity", ARGUMENT):
        node.set_attr("T", dtype, "type")
    elif not node.op.startswith("TensorList"):
        _set_item(node, "T" if node.op in op_kinds.LOOPS else "Tout", port, dtype)
        _set_item(node, "output_shapes", port, None)
    if node.op == ARGUMENT:
        interface.retype(node, dtype)


def _retype_input(reader: Node, slot: int, dtype: str) -> None:
    if reader.op == RESULT:
        interface.retype(reader, dtype)
    elif reader.op in op_kinds.CALLS | op_kinds.BRANCHES:
        _set_item(reader, "Tin", slot - (reader.op in op_kinds.BRANCHES), dtype)


def _set_item(node: Node, name: str, index: int, item: object) -> None:
    if items := node.attr(name):
        items[index] = item
        node.set_attr(name, items)
