"""XLA's slices and gathers. They move a start that is out of range back inside; so do these."""

from collections.abc import Sequence
from typing import NamedTuple

from graphopt.analysis.fact import same_size
from graphopt.ir import Node, Value, types
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import Size, combine, transposed
from graphopt.tfapi.xla_protos import dimension_numbers, has_batching


class Indexing(NamedTuple):
    """How a gather or a scatter places its windows in the operand."""

    window_axes: Sequence[int]
    """Of the result or the updates. Their other axes are those of the starts."""
    dropped: Sequence[int]
    """The operand's axes of which a window takes one element, and for which it has no axis."""
    indexed: Sequence[int]
    index_axis: int
    paired: Sequence[tuple[int, int]] = ()
    """An axis of the operand and one of the starts, which advance together."""


@rule(Op(["XlaSharding", "XlaOptimizationBarrier"], name="node"), checked=False)
def drop_annotation(rw: Rewriter, node: Node) -> list[Value]:
    return [rw.op("Identity", value) for value in node.inputs]


@rule(Op("XlaDynamicSlice", Any("x"), Any("starts"), Any("sizes")))
def lower_dynamic_slice(rw: Rewriter, x: Value, starts: Value, sizes: Value) -> Value:
    sizes = rw.cast(sizes, "int32")
    return rw.op("Slice", x, _clamped(rw, starts, rw.op("Sub", rw.op("Shape", x), sizes)), sizes)


@rule(Op("XlaDynamicUpdateSlice", Any("x"), Any("update"), Any("starts")))
def lower_dynamic_update(rw: Rewriter, x: Value, update: Value, starts: Value) -> Value:
    return updated(rw, x, update, starts)


def updated(rw: Rewriter, x: Value, update: Value, starts: Value) -> Value:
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
    rw.require(not has_batching(numbers), "the gather has batching dimensions")
    how = Indexing(
        numbers.offset_dims,
        numbers.collapsed_slice_dims,
        numbers.start_index_map,
        numbers.index_vector_dim,
    )
    return gathered(rw, x, starts, how, integers(rw, sizes))


def gathered(
    rw: Rewriter, x: Value, starts: Value, how: Indexing, extents: Sequence[Size]
) -> Value:
    starts, how = spelt_out(rw, x, starts, how)
    whole, indexed = rw.sizes(x), list(how.indexed)
    others = [axis for axis in range(len(whole)) if axis not in indexed]
    if any(extents[axis] != whole[axis] for axis in others):
        kept = [extents[axis] if axis in others else size for axis, size in enumerate(whole)]
        x = rw.op("Slice", x, rw.const([0] * len(kept)), rw.vector(kept))
    room = [combine(rw, "Sub", whole[axis], extents[axis]) for axis in indexed]
    # An axis of the starts is a negative number here, and one of the operand is itself.
    batch = list(range(1 - rw.rank(starts), 0))
    windowed = [axis for axis in indexed if axis not in how.dropped]
    if len(indexed) == 1 and not windowed:
        (axis,) = indexed
        rows = rw.op("Squeeze", starts, squeeze_dims=[len(batch)])
        found = rw.op("GatherV2", x, _clamped(rw, rows, rw.cast(room[0], "int32")), axis)
        layout = [*others[:axis], *batch, *others[axis:]]
    else:
        places = _clamped(rw, starts, rw.vector(room))
        for axis in windowed:
            steps = rw.op("ExpandDims", rw.op("Range", 0, extents[axis], 1), 1)
            steps = rw.op("Mul", steps, rw.const([int(other == axis) for other in indexed]))
            places = rw.op("AddV2", rw.op("ExpandDims", places, rw.rank(places) - 1), steps)
        found = rw.op("GatherNd", transposed(rw, x, indexed + others), places)
        layout = [*batch, *windowed, *others]
    if idle := [index for index, axis in enumerate(layout) if axis in how.dropped]:
        found = rw.op("Squeeze", found, squeeze_dims=idle)
    layout = [axis for axis in layout if axis not in how.dropped]
    outer, inner = iter(batch), iter(sorted(set(layout) - set(batch)))
    wanted = [next(inner if axis in how.window_axes else outer) for axis in range(len(layout))]
    return transposed(rw, found, [layout.index(axis) for axis in wanted])


def spelt_out(rw: Rewriter, x: Value, starts: Value, how: Indexing) -> tuple[Value, Indexing]:
    """The starts with their vectors last and never empty, and paired axes indexed like any."""
    rw.require(rw.rank(x), "it indexes a scalar")
    rank, dtype = rw.rank(starts), "int32" if starts.dtype == "int32" else "int64"
    if how.index_axis == rank:
        starts = rw.op("ExpandDims", starts, rank)
    else:
        others = [axis for axis in range(rank) if axis != how.index_axis]
        starts = transposed(rw, starts, [*others, how.index_axis])
    *batch, _ = rw.sizes(starts)
    parts, indexed = [rw.cast(starts, dtype)] if how.indexed else [], list(how.indexed)
    for own, other in how.paired:
        axis = other - (other > how.index_axis)
        places = rw.cast(rw.op("Range", 0, batch[axis], 1), dtype)
        places = rw.reshape(places, [-1, *[1] * (len(batch) - axis)])
        parts.append(rw.op("BroadcastTo", places, rw.vector([*batch, 1])))
        indexed.append(own)
    if not indexed:
        parts, indexed = [rw.op("Fill", rw.vector([*batch, 1]), rw.const(0, dtype))], [0]
    dropped = [*how.dropped, *(own for own, _ in how.paired)]
    starts = rw.op("ConcatV2", parts, len(batch)) if parts[1:] else parts[0]
    return starts, Indexing(how.window_axes, dropped, indexed, len(batch))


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
