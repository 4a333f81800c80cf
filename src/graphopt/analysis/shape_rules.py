"""Inference rules for what TensorFlow's own lack: equal sizes, shape vectors and handles.

A rule returns None to leave the op to TensorFlow.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import (
    UNKNOWN,
    Constant,
    Dim,
    Entry,
    Fact,
    Handle,
    factored,
    merged_shape,
    quotient,
    same_size,
)
from graphopt.analysis.subscripts import REDUCED, axis_labels, slice_subscripts
from graphopt.ir import Node, Shape, types

ShapeRule = Callable[[Node, list[Fact]], list[Fact] | None]
RULES: dict[str, ShapeRule] = {}
_rule = op_kinds.filing_in(RULES)


@_rule("Const")
def _const(node: Node, _: list[Fact]) -> list[Fact]:
    if "value" not in node.attrs:
        return [UNKNOWN]
    tensor = node.attrs["value"].tensor
    shape = types.shape_from_proto(tensor.tensor_shape)
    is_plain = types.dtype_name(tensor.dtype) not in {*types.HANDLES, "invalid"}
    return [Fact(shape, Constant(tensor) if is_plain else None)]


@_rule("Identity IdentityN Snapshot StopGradient")
def _same_value(_: Node, inputs: list[Fact]) -> list[Fact]:
    return inputs


@_rule("Enter RefEnter Exit RefExit NextIteration RefNextIteration")
def _same_value_in_another_frame(_: Node, inputs: list[Fact]) -> list[Fact]:
    return [inputs[0].detached()]


@_rule("Switch RefSwitch")
def _switch(_: Node, inputs: list[Fact]) -> list[Fact]:
    return [inputs[0], inputs[0]]


@_rule(
    op_kinds.UNARY | op_kinds.ops("BiasAdd Softmax LogSoftmax ZerosLike OnesLike Cumsum ReverseV2")
)
def _same_shape(node: Node, inputs: list[Fact]) -> list[Fact] | None:
    first = inputs[0]
    if node.op == "BiasAdd" and (not first.shape or first.shape[-1] is None):
        return None
    is_index_cast = node.op == "Cast" and node.attr("DstT") in types.INDEX_TYPES
    return [Fact(first.shape, dims=first.dims, entries=first.entries if is_index_cast else None)]


@_rule([*op_kinds.BINARY, "SelectV2"])
def _broadcast(node: Node, inputs: list[Fact]) -> list[Fact] | None:
    if "incompatible_shape_error" in node.attrs and not node.attr("incompatible_shape_error"):
        return None
    return [Fact.of_dims(broadcast_sizes([fact.sizes for fact in inputs]))]


def broadcast_sizes(operands: list[tuple[Entry, ...] | None]) -> tuple[Entry, ...] | None:
    if None in operands:
        return None
    result: list[Entry] = []
    for sizes in zip_longest(*(reversed(o or ()) for o in operands), fillvalue=1):
        others = [size for size in dict.fromkeys(sizes) if size != 1]
        static = [size for size in others if isinstance(size, int)]
        if all(same_size(others[0], size) for size in others[1:]):
            result.append(others[0] if others else 1)
        else:
            result.append(static[0] if len(static) == 1 else None)
    return tuple(reversed(result))


@_rule("Shape ShapeN VariableShape")
def _shape(node: Node, inputs: list[Fact]) -> list[Fact]:
    if node.op == "VariableShape":
        inputs = _read_variable(node, inputs) or []
    return [
        Fact((None,))
        if fact.sizes is None
        else Fact.of_entries(fact.sizes, (len(fact.sizes),), node.attr("out_type"))
        for fact in inputs
    ]


@_rule("Rank Size")
def _count(node: Node, inputs: list[Fact]) -> list[Fact]:
    shape = inputs[0].shape
    rank = None if shape is None else len(shape)
    count = rank if node.op == "Rank" else types.element_count(shape)
    return [Fact.of_entries((count,), (), node.attr("out_type", "int32"))]


@_rule("Reshape")
def _reshape(node: Node, inputs: list[Fact]) -> list[Fact] | None:
    target, before = inputs[1].elements, inputs[0].sizes
    if target is None:
        return None
    if any(isinstance(size, int) and size < -1 for size in target):
        return [UNKNOWN]
    # An unknown element may be -1 as well, so both kinds are what the others leave over.
    open_axes = [axis for axis, size in enumerate(target) if size in (-1, None)]
    rest = [size for size in target if size not in (-1, None)]
    left_over = None
    if len(open_axes) == 1 and before is not None:
        left_over = _quotient(before, rest, Dim(node.output(), open_axes[0]))
    return [Fact.of_dims(tuple(left_over if size in (-1, None) else size for size in target))]


def _quotient(whole: Sequence[Entry], parts: Sequence[Entry], name: Dim) -> Entry:
    found = quotient(factored(whole), factored(parts))
    if found is None:
        return None
    number, remaining = found[0], list(found[1].elements())
    if not remaining:
        return number
    if len(remaining) == 1 and number == 1:
        return remaining[0]
    return name._replace(factors=(number, *remaining))


@_rule("Fill BroadcastTo")
def _shaped_by_vector(node: Node, inputs: list[Fact]) -> list[Fact] | None:
    target = inputs[node.op == "BroadcastTo"].elements
    if target is None or any(isinstance(size, int) and size < 0 for size in target):
        return None
    return [Fact.of_dims(target)]


@_rule([*op_kinds.PRODUCTS, *op_kinds.REDUCTIONS, "Transpose"])
def _labelled(node: Node, inputs: list[Fact]) -> list[Fact] | None:
    labels = axis_labels(node, inputs)
    if labels is None:
        return None
    found: dict[str, list[Entry]] = {REDUCED: [1]}
    for term, fact in zip(labels[0], inputs, strict=True):
        for label, size in zip(term, fact.sizes or (), strict=False):
            found.setdefault(label, []).append(size)
    sizes = [
        (broadcast_sizes([(size,) for size in found[label]]) or (None,))[0]
        if label.isdigit()
        else _best_known(found[label])
        for label in labels[1]
    ]
    return [Fact.of_dims(tuple(sizes))]


def _best_known(equal: Sequence[Entry]) -> Entry:
    return next((size for size in equal if isinstance(size, int)), equal[0])


@_rule("StridedSlice")
def _strided_slice(node: Node, inputs: list[Fact]) -> list[Fact] | None:
    sizes = inputs[0].dims
    items = sizes and slice_subscripts(node, inputs)
    if not sizes or not items:
        return None
    result: list[Entry] = []
    for item in items:
        size = 1 if item.axis is None else sizes[item.axis]
        if item.is_whole:
            result.append(size)
        elif not item.drops_axis:
            result.append(
                len(range(size)[item.cut]) if item.cut and isinstance(size, int) else None
            )
    return [Fact.of_dims(tuple(result))]


@_rule("ExpandDims")
def _expand_dims(_: Node, inputs: list[Fact]) -> list[Fact] | None:
    sizes = inputs[0].dims
    if sizes is None or (axis := inputs[1].as_axis(len(sizes) + 1)) is None:
        return None
    return [Fact.of_dims((*sizes[:axis], 1, *sizes[axis:]))]


@_rule("Squeeze")
def _squeeze(node: Node, inputs: list[Fact]) -> list[Fact] | None:
    sizes, axes = inputs[0].dims, node.attr("squeeze_dims")
    if not sizes or not axes:
        return None
    kept = [s for axis, s in enumerate(sizes) if axis not in axes and axis - len(sizes) not in axes]
    return [Fact.of_dims(tuple(kept))]


@_rule("ConcatV2")
def _concat(_: Node, inputs: list[Fact]) -> list[Fact] | None:
    parts = [fact.sizes or () for fact in inputs[:-1]]
    if not any(fact.dims for fact in inputs) or len(set(map(len, parts))) != 1:
        return None
    if (axis := inputs[-1].as_axis(len(parts[0]))) is None:
        return None
    sizes = [_best_known(across) for across in zip(*parts, strict=True)]
    lengths = [length for part in parts if isinstance(length := part[axis], int)]
    sizes[axis] = sum(lengths) if len(lengths) == len(parts) else None
    return [Fact.of_dims(tuple(sizes))]


@_rule("Split SplitV")
def _split(node: Node, inputs: list[Fact]) -> list[Fact] | None:
    whole, where = (inputs[1], inputs[0]) if node.op == "Split" else (inputs[0], inputs[2])
    sizes, count = whole.dims, node.attr("num_split")
    if not sizes or not count or (axis := where.as_axis(len(sizes))) is None:
        return None
    total = sizes[axis]
    lengths = inputs[1].elements if node.op == "SplitV" else None
    if node.op == "Split" and isinstance(total, int):
        lengths = (total // count,) * count
    if lengths is None or len(lengths) != count or -1 in lengths:
        return None
    return [Fact.of_dims((*sizes[:axis], length, *sizes[axis + 1 :])) for length in lengths]


@_rule("GatherV2 ResourceGather")
def _gather(node: Node, inputs: list[Fact]) -> list[Fact] | None:
    table, indices = inputs[0].dims or inputs[0].content_shape, inputs[1].sizes
    batch, is_variable = node.attr("batch_dims"), node.op == "ResourceGather"
    axis = batch if is_variable else inputs[2].as_axis(len(table or ()))
    if not table or indices is None or axis is None or (batch and not is_variable):
        return [UNKNOWN] if is_variable else None
    return [Fact.of_dims((*table[batch:axis], *indices, *table[axis + 1 :]))]


@_rule("Range")
def _range(_: Node, inputs: list[Fact]) -> list[Fact] | None:
    start, limit, step = inputs
    counts_up = start.integer == 0 and step.integer == 1
    return [Fact.of_dims(limit.entries)] if counts_up and limit.entries else None


@_rule("EnsureShape")
def _ensure_shape(node: Node, inputs: list[Fact]) -> list[Fact]:
    shape = merged_shape(node.attr("shape"), inputs[0].shape)
    return [inputs[0].without_value() if shape == inputs[0].shape else Fact(shape)]


@_rule("XlaDynamicUpdateSlice XlaSharding")
def _updated_in_place(_: Node, inputs: list[Fact]) -> list[Fact]:
    return [inputs[0].without_value()]


@_rule(op_kinds.TABLE_FINDS)
def _looked_up(node: Node, inputs: list[Fact]) -> list[Fact] | None:
    """Such a table has one value for each key. Others may have vectors on either side."""
    is_plain = node.inputs[0].node.op in ("HashTable", "HashTableV2")
    return [Fact.of_dims(inputs[1].sizes)] if is_plain else None


@_rule("ReadVariableOp")
def _read_variable(_: Node, inputs: list[Fact]) -> list[Fact]:
    return [Fact(inputs[0].handle.shape if inputs[0].handle else None)]


def _declared_item_shape(fact: Fact) -> Shape:
    if not fact.shape or fact.elements is None:
        return None
    return tuple(size if isinstance(size, int) and size >= 0 else None for size in fact.elements)


@_rule("TensorListReserve EmptyTensorList")
def _new_list(node: Node, inputs: list[Fact]) -> list[Fact]:
    length = inputs[1].integer if node.op == "TensorListReserve" else 0
    is_static = inputs[0].small is not None
    handle = Handle(_declared_item_shape(inputs[0]), length=length, is_unwritten=is_static)
    return [Fact((), handle=handle)]


@_rule("TensorListFromTensor")
def _list_of_rows(_: Node, inputs: list[Fact]) -> list[Fact]:
    shape = inputs[0].shape
    return [Fact((), handle=Handle(shape[1:], length=shape[0]) if shape else Handle(None))]


@_rule("TensorListSetItem TensorListPushBack")
def _written_list(node: Node, inputs: list[Fact]) -> list[Fact]:
    before = inputs[0].handle or Handle(None)
    grows = node.op == "TensorListPushBack" or node.attr("resize_if_index_out_of_bounds")
    after = before.join(Handle(inputs[-1].shape))
    return [Fact((), handle=replace(after, length=None if grows else before.length))]


@_rule("TensorListGetItem TensorListStack")
def _read_list(node: Node, inputs: list[Fact]) -> list[Fact]:
    handle = inputs[0].handle or Handle(None)
    item = merged_shape(_declared_item_shape(inputs[-1]), handle.shape)
    if node.op == "TensorListGetItem" or item is None:
        return [Fact(item)]
    count = node.attr("num_elements")
    return [Fact((count if count >= 0 else handle.length, *item))]
