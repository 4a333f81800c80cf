"""Slices, gathers and scatters."""

from collections.abc import Sequence

from graphopt.ir import Value, types
from graphopt.passes.no_xla.indexing import Indexing, gathered, updated
from graphopt.passes.no_xla.stablehlo.folding import clamped
from graphopt.passes.no_xla.stablehlo.module import Operation
from graphopt.passes.no_xla.stablehlo.reductions import plain_op
from graphopt.passes.no_xla.stablehlo.sizes import Amount
from graphopt.passes.no_xla.stablehlo.tensors import Tensor
from graphopt.passes.no_xla.stablehlo.translator import Translator, translates
from graphopt.passes.no_xla.variadic import scattered


@translates("slice")
def _slice(w: Translator, op: Operation, x: Tensor) -> Tensor:
    bounds = (op.attrs[name] for name in ("start_indices", "limit_indices", "strides"))
    return _sliced(w, op, x, *bounds)


@translates("real_dynamic_slice")
def _real_dynamic_slice(
    w: Translator, op: Operation, x: Tensor, starts: Tensor, limits: Tensor, strides: Tensor
) -> Tensor:
    return _sliced(w, op, x, w.listed(starts), w.listed(limits), w.numbers(strides))


@translates("dynamic_slice")
def _dynamic_slice(w: Translator, op: Operation, x: Tensor, *given: Tensor) -> Tensor:
    extents = op.attrs["slice_sizes"]
    starts = _inside(w, given, x.sizes, extents)
    limits = [start + extent for start, extent in zip(starts, extents, strict=True)]
    return _sliced(w, op, x, starts, limits, [1] * x.rank)


def _inside(
    w: Translator, starts: Sequence[Tensor], sizes: Sequence[Amount], extents: Sequence[Amount]
) -> list[Amount]:
    """Each start, moved so that the window fits."""

    def moved(start: Tensor, size: Amount, extent: Amount) -> Amount:
        if w.algebra.same(size, extent):
            return 0
        if start.dtype not in types.INDEX_TYPES:
            start = w.cast_to("int64", start)
        (amount,) = w.listed(start)
        return 0 if amount == 0 else clamped(w, start.dtype, 0, amount, size - extent)

    return list(map(moved, starts, sizes, extents))


def _sliced(
    w: Translator,
    op: Operation,
    x: Tensor,
    starts: Sequence[Amount],
    limits: Sequence[Amount],
    strides: Sequence[int],
) -> Tensor:
    x, same = w.stored(x), w.algebra.same
    from_start = [same(start, 0) for start in starts]
    to_end = list(map(same, limits, x.sizes))
    cut = [a for a in range(x.rank) if not (from_start[a] and to_end[a] and strides[a] == 1)]
    if not cut:
        return x
    sizes = list(x.sizes)
    for axis in cut:
        fixed = op.results[0].shape[axis]
        sizes[axis] = limits[axis] - starts[axis] if fixed is None else fixed
    if len(cut) == 1 and sizes[cut[0]] == 1 and not isinstance(starts[cut[0]], int):
        row = w.op("GatherV2", w.full(x), w.size(starts[cut[0]]), cut[0])
        return w.tensor(row, [axis for axis in range(x.rank) if axis not in cut], sizes)
    order = x.order
    begin, end = (
        w.vector([0 if is_open[axis] else w.size(bounds[axis]) for axis in order])
        for bounds, is_open in ((starts, from_start), (limits, to_end))
    )
    masks = {
        f"{name}_mask": sum(is_open[axis] << index for index, axis in enumerate(order))
        for name, is_open in (("begin", from_start), ("end", to_end))
    }
    steps = w.const([strides[axis] for axis in order])
    value = w.op("StridedSlice", w.full(x, order), begin, end, steps, **masks)
    result = w.result(op, value, order)
    for axis in range(x.rank):
        if strides[axis] == 1:
            w.algebra.unite(sizes[axis], result.sizes[axis])
    return result


@translates("dynamic_update_slice")
def _update(w: Translator, _: Operation, x: Tensor, update: Tensor, *given: Tensor) -> Tensor:
    starts = _inside(w, given, x.sizes, update.sizes)
    cut = [a for a in range(x.rank) if not w.algebra.same(x.sizes[a], update.sizes[a])]
    if not cut:
        return update
    if 0 in update.sizes:
        return x
    if cut == [0] and update.sizes[0] == 1:
        # This form writes in place, and converters know it as the output of a recurrent layer.
        row = w.op("ExpandDims", w.full(update, range(1, x.rank)), 0)
        place = w.reshape(w.scalar(starts[0], "int32"), [1, 1])
        return w.tensor(w.op("TensorScatterUpdate", w.full(x), place, row), sizes=x.sizes)
    corner = w.vector(list(map(w.size, starts)))
    return w.tensor(updated(w, w.full(x), w.full(update), corner), sizes=x.sizes)


@translates("gather dynamic_gather")
def _gather(w: Translator, op: Operation, x: Tensor, starts: Tensor, *given: Tensor) -> Value:
    numbers = op.attrs["dimension_numbers"]
    pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    how = Indexing(
        numbers.offset_dims,
        numbers.collapsed_slice_dims,
        numbers.start_index_map,
        numbers.index_vector_dim,
        list(pairs),
    )
    table, extents = w.full(x), w.listed(given[0]) if given else op.attrs["slice_sizes"]
    return gathered(w, table, w.full(starts), how, list(map(w.size, extents)))


@translates("scatter")
def _scatter(w: Translator, op: Operation, x: Tensor, *others: Tensor) -> Tensor:
    w.require(len(others) == 2, "it writes several tensors at once")
    numbers = op.attrs["scatter_dimension_numbers"]
    pairs = zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    how = Indexing(
        numbers.update_window_dims,
        numbers.inserted_window_dims,
        numbers.scattered_dims_to_operand_dims,
        numbers.index_vector_dim,
        list(pairs),
    )
    starts, updates = others
    if 0 in updates.sizes:
        return x
    value = scattered(w, w.full(x), w.full(starts), w.full(updates), how, *plain_op(op.regions[0]))
    return w.tensor(value, sizes=x.sizes)
