"""A TensorArray as a TensorList, which takes the place of its flow."""

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import same_size
from graphopt.ir import Graph, Node, Value, interface
from graphopt.ir.traversal import reachable, topological_order
from graphopt.rewriting import PassContext
from graphopt.rewriting.building import Builder
from graphopt.rewriting.replacing import add_waits, remove_idle, replace_node

_ROUTES = op_kinds.ops("Enter Exit Identity Merge NextIteration Switch")
_WRITES = op_kinds.ops("TensorArrayWriteV3 TensorArrayScatterV3")
_READS = op_kinds.ops("TensorArrayReadV3 TensorArrayGatherV3 TensorArrayConcatV3 TensorArraySizeV3")


def arrays_to_lists(context: PassContext, graph: Graph) -> None:
    for array in graph.find("TensorArrayV3"):
        handles, flows = (_routed(array.output(port), port) for port in (0, 1))
        users = {n: None for v in (*handles, *flows) for n in v.readers if n.op not in _ROUTES}
        if reason := _obstacle(list(users), handles, flows):
            context.declined(array, reason)
            continue
        context.applied(array, "array to list")
        fills = {node: _fills_whole(context, array, node) for node in users}
        for node in (n for n in users if fills[n] and n.op == "TensorArrayScatterV3"):
            graph.set_input(node, 2, _as_long_as(context, array, node.inputs[2]))
        for value in flows:
            if value.node.op in _ROUTES:
                interface.retype_value(value, "variant")
        build, dtype = Builder(array), array.attr("dtype")
        empty = build.node(
            "TensorListReserve", _item_shape(build, array), array.inputs[0], element_dtype=dtype
        )
        graph.redirect(array.output(1), empty.output())
        for node in (each for each in topological_order(graph) if each in users):
            replace_node(node, [_as_list_op(array, node, fills[node])])
        remove_idle([*(value.node for value in reversed(handles)), empty])


def _routed(start: Value, is_flow: int) -> dict[Value, None]:
    def onward(value: Value) -> list[Value]:
        return [
            output
            for reader in value.readers
            if reader.op in _ROUTES or (is_flow and reader.op in _WRITES)
            for output in (reader.outputs if reader.op == "Switch" else reader.outputs[:1])
        ]

    return reachable([start], onward)


def _obstacle(
    users: list[Node], handles: dict[Value, None], flows: dict[Value, None]
) -> str | None:
    for node in users:
        if node.op not in _WRITES | _READS:
            return f"the array meets {node.op}"
        if node.inputs[0] not in handles or node.inputs[-1] not in flows:
            return "the array's handle and its flow part ways"
        if node.op == "TensorArrayConcatV3" and node.output(1).readers:
            return "the lengths of the array's items are read"
    if any(value.node.name in value.node.graph.pinned for value in (*handles, *flows)):
        return "the array is fetched by name"
    merged = (value for flow in flows if flow.node.op == "Merge" for value in flow.node.inputs)
    return None if all(value in flows for value in merged) else "a branch chooses between arrays"


def _fills_whole(context: PassContext, array: Node, node: Node) -> bool:
    """Whether it is an `unstack` into the new array, or a `stack` of all its items."""
    if node.op not in ("TensorArrayScatterV3", "TensorArrayGatherV3"):
        return False
    indices, scope = node.inputs[1].node, context.facts.scope(node.graph)
    if indices.op == "Range":
        counts_up = [scope.of(value).integer for value in indices.inputs[::2]] == [0, 1]
        limit = indices.inputs[1].node
    else:
        known, limit = scope.constant(node.inputs[1]), indices
        counts_up = known is not None and np.array_equal(known, np.arange(known.size))
    if node.op == "TensorArrayScatterV3":
        return counts_up and node.inputs[-1] == array.output(1)
    return counts_up and limit.op == "TensorArraySizeV3" and limit.inputs[1] == node.inputs[-1]


def _as_long_as(context: PassContext, array: Node, rows: Value) -> Value:
    """The rows, with zeros for the items of the array that they leave unwritten."""
    (size,) = context.facts.of(array.inputs[0]).elements or (None,)
    if same_size(size, (context.facts.of(rows).sizes or (None,))[0]):
        return rows
    build = Builder(array)
    spare = build.op("Maximum", build.op("Sub", array.inputs[0], build.size_of(rows, 0)), 0)
    others = build.reshape(
        build.vector([0, build.op("Sub", build.op("Rank", rows), 1), 1, 0]), [2, 2]
    )
    padded = build.op("Pad", rows, build.op("Pad", build.reshape(spare, [1, 1]), others))
    _anchor(build, array.inputs[0])
    return padded


def _anchor(build: Builder, neighbour: Value) -> None:
    """In a TF1 loop, a node without inputs needs an edge that places it there."""
    loose = [node for node in build.added if node.op == "Const" and node in build.graph]
    add_waits([build.node("Identity", neighbour)] if loose else [], loose)


def _item_shape(build: Builder, array: Node) -> Value:
    shape = array.attr("element_shape")
    return build.const(-1 if shape is None else [-1 if n is None else n for n in shape], "int32")


def _as_list_op(array: Node, node: Node, is_whole: bool) -> Value:
    build, (_, *operands, items) = Builder(node), node.inputs
    dtype, shape = array.attr("dtype"), _item_shape(build, array)
    if node.op == "TensorArrayWriteV3":
        grows = {"resize_if_index_out_of_bounds": array.attr("dynamic_size")}
        result = build.op("TensorListSetItem", items, *operands, **grows)
    elif node.op == "TensorArrayScatterV3" and is_whole:
        result = build.op("TensorListFromTensor", operands[1], shape)
    elif node.op == "TensorArrayScatterV3":
        result = build.op("TensorListScatterIntoExistingList", items, *operands[::-1])
    elif node.op == "TensorArrayReadV3":
        result = build.op("TensorListGetItem", items, *operands, shape, element_dtype=dtype)
    elif node.op == "TensorArrayGatherV3":
        result = build.op("TensorListStack", items, shape, element_dtype=dtype)
        result = result if is_whole else build.op("GatherV2", result, *operands, 0)
    elif node.op == "TensorArrayConcatV3":
        result = build.op("TensorListConcat", items, element_dtype=dtype)
    else:
        result = build.op("TensorListLength", items)
    remove_idle([shape.node])
    _anchor(build, items)
    return result
