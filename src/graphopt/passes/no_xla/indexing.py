"""XLA's slices and gathers. They move a start that is out of range back inside; so do these."""

import numpy as np

from graphopt.analysis.fact import same_size
from graphopt.ir import Node, Value, types
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import transposed
from graphopt.tfapi.xla_protos import dimension_numbers, has_batching


@rule(Op(["XlaSharding", "XlaOptimizationBarrier"], name="node"), checked=False)
def drop_annotation(rw: Rewriter, node: Node) -> list[Value]:
    return [rw.op("Identity", value) for value in node.inputs]


@rule(Op("XlaDynamicSlice", Any("x"), Any("starts"), Any("sizes")))
def lower_dynamic_slice(rw: Rewriter, x: Value, starts: Value, sizes: Value) -> Value:
    sizes = rw.cast(sizes, "int32")
    return rw.op("Slice", x, _clamped(rw, starts, rw.op("Sub", rw.op("Shape", x), sizes)), sizes)


@rule(Op("XlaDynamicUpdateSlice", Any("x"), Any("update"), Any("starts")))
def lower_dynamic_update(rw: Rewriter, x: Value, update: Value, starts: Value) -> Value:
    """Pad the update out to the whole, and take it wherever it is not padding."""
    spare = _spare_sizes(rw, x, update)
    if spare is None:
        part = rw.op("Shape", update)
        room = rw.op("Sub", rw.op("Shape", x), part)
    else:
        # The mask then depends on the starts alone, and all of a decoder's caches can share it.
        sizes = zip(rw.shape(update) or (), spare, strict=True)
        part, room = rw.const([size if extra else 1 for size, extra in sizes]), rw.const(spare)
    before = _clamped(rw, starts, room)
    pads = rw.op("Pack", [before, rw.op("Sub", room, before)], axis=1)
    inside = rw.op("Pad", rw.op("Fill", part, rw.const(1.0)), pads)
    mask = rw.op("Greater", inside, rw.const(0.0))
    result = rw.op("SelectV2", mask, rw.op("Pad", update, pads), x)
    is_shape_lost = rw.shape(result) != rw.shape(x)
    return rw.op("Reshape", result, rw.op("Shape", x)) if is_shape_lost else result


def _spare_sizes(rw: Rewriter, whole: Value, part: Value) -> list[int] | None:
    """By how much each axis of `whole` is longer, if that is known for all."""
    outer, inner = rw.fact(whole).sizes, rw.fact(part).sizes
    if outer is None or inner is None or len(outer) != len(inner):
        return None
    spare = []
    for first, second in zip(outer, inner, strict=True):
        if isinstance(first, int) and isinstance(second, int):
            spare.append(first - second)
        elif same_size(first, second):
            spare.append(0)
        else:
            return None
    return spare


@rule(Op("XlaGather", Any("x"), Any("starts"), Any("sizes"), name="node"))
def lower_gather(rw: Rewriter, node: Node, x: Value, starts: Value, sizes: Value) -> Value:
    numbers = dimension_numbers("Gather", node.attrs["dimension_numbers"].s)
    extents = integers(rw, sizes)
    rw.require(not has_batching(numbers), "the gather has batching dimensions")
    indexed = list(numbers.start_index_map)
    others = [axis for axis in range(len(extents)) if axis not in indexed]
    batch_rank = rw.rank(starts) - (numbers.index_vector_dim < rw.rank(starts))
    starts = index_vector_last(rw, starts, numbers.index_vector_dim)

    table = rw.op(
        "Slice",
        transposed(rw, x, indexed + others),
        rw.const([0] * len(extents)),
        rw.const([-1] * len(indexed) + [extents[axis] for axis in others]),
    )
    window = [extents[axis] for axis in indexed]
    whole = rw.sizes(x)
    room = rw.op("Sub", rw.vector([whole[axis] for axis in indexed]), rw.const(window))
    corners = _clamped(rw, starts, room)
    for _ in indexed:
        corners = rw.op("ExpandDims", corners, batch_rank)
    offsets = rw.const(np.moveaxis(np.indices(window, np.int32), 0, -1))
    gathered = rw.op("GatherNd", table, rw.op("AddV2", corners, offsets))

    # The axes are now the batch's, then the operand's in the table's order.
    layout, collapsed = indexed + others, list(numbers.collapsed_slice_dims)
    if collapsed:
        dropped = sorted(batch_rank + layout.index(axis) for axis in collapsed)
        gathered = rw.op("Squeeze", gathered, squeeze_dims=dropped)
    kept = [axis for axis in layout if axis not in collapsed]
    offset_axes = iter(batch_rank + kept.index(axis) for axis in sorted(kept))
    batch_axes = iter(range(batch_rank))
    order = [
        next(offset_axes if axis in numbers.offset_dims else batch_axes)
        for axis in range(batch_rank + len(kept))
    ]
    return transposed(rw, gathered, order)


def index_vector_last(rw: Rewriter, starts: Value, axis: int) -> Value:
    rank = rw.rank(starts)
    if axis == rank:
        return rw.op("ExpandDims", starts, rank)
    return transposed(rw, starts, [*(a for a in range(rank) if a != axis), axis])


def _clamped(rw: Rewriter, starts: Value, room: Value) -> Value:
    """As int32, but clamped in the starts' own type, so that a huge one does not wrap."""
    dtype = starts.dtype if starts.dtype in types.INDEX_TYPES else "int64"
    inside = rw.op("Minimum", rw.cast(starts, dtype), rw.cast(room, dtype))
    return rw.cast(rw.op("Maximum", inside, rw.const(0, dtype)), "int32")


def integers(rw: Rewriter, value: Value) -> list[int]:
    """The elements of a constant, flattened."""
    known = rw.known(rw.constant(value), f"{value.name} is not a constant")
    return [int(element) for element in known.flat]


RULES = [drop_annotation, lower_dynamic_slice, lower_dynamic_update, lower_gather]
