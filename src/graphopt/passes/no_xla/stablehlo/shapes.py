"""Operations that make or rearrange a tensor."""

from collections.abc import Sequence

import numpy as np

from graphopt.passes.no_xla.stablehlo.module import Operation
from graphopt.passes.no_xla.stablehlo.sizes import Amount
from graphopt.passes.no_xla.stablehlo.tensors import Tensor
from graphopt.passes.no_xla.stablehlo.translator import Translator, translates
from graphopt.passes.no_xla.windows import padded, spread


def _sizes(w: Translator, op: Operation, given: Sequence[Tensor]) -> list[Amount]:
    """Of the result. The dynamic form of an operation takes them as one more operand."""
    shape = op.results[0].shape
    amounts = w.listed(given[0]) if given else [size or 0 for size in shape]
    w.require(given or None not in shape, "the module does not tell its sizes")
    pairs = zip(shape, amounts, strict=True)
    return [w.algebra.plainest(amount) if size is None else size for size, amount in pairs]


@translates("constant sdy.constant")
def _constant(w: Translator, op: Operation) -> Tensor:
    array = op.attrs["value"]
    if any(array.strides):
        return w.tensor(w.const(np.array(array)), sizes=array.shape)
    return Tensor(op.results[0].type, array.shape, w.const(array.flat[0]))


@translates("get_dimension_size")
def _size(w: Translator, op: Operation, x: Tensor) -> Tensor:
    size = w.algebra.plainest(x.sizes[op.attrs["dimension"]])
    return Tensor.of_entries(np.array(size, object), op.results[0].type)


@translates("iota dynamic_iota")
def _iota(w: Translator, op: Operation, *shape: Tensor) -> Tensor:
    sizes, axis = _sizes(w, op, shape), op.attrs["iota_dimension"]
    counts = w.cast(w.op("Range", 0, w.size(sizes[axis]), 1), op.results[0].type)
    w.counts.add(counts)
    return w.tensor(counts, [axis], sizes)


@translates("broadcast_in_dim dynamic_broadcast_in_dim")
def _broadcast(w: Translator, op: Operation, x: Tensor, *shape: Tensor) -> Tensor:
    sizes, places, x = _sizes(w, op, shape), op.attrs["broadcast_dimensions"], w.stored(x)
    if not all(w.algebra.same(x.sizes[axis], sizes[places[axis]]) for axis in x.held):
        # An axis of unknown size may turn out to have one element.
        wanted = [sizes[places[axis]] if axis in x.layout else 1 for axis in range(x.rank)]
        x = Tensor(
            x.dtype,
            tuple(s if a in x.layout else 1 for a, s in enumerate(x.sizes)),
            x.value,
            x.layout,
        )
        value = w.op("BroadcastTo", w.full(x), w.vector(list(map(w.size, wanted))))
        x = w.tensor(value, sizes=wanted)
    return x.moved(places, sizes)


@translates("transpose")
def _transpose(w: Translator, op: Operation, x: Tensor) -> Tensor:
    order = op.attrs["permutation"]
    places = [order.index(axis) for axis in range(x.rank)]
    return w.stored(x).moved(places, [x.sizes[axis] for axis in order])


@translates("reshape dynamic_reshape")
def _reshape(w: Translator, op: Operation, x: Tensor, *shape: Tensor) -> Tensor:
    sizes, x = _sizes(w, op, shape), w.stored(x)
    old, new = ([a for a, size in enumerate(each) if size != 1] for each in (x.sizes, sizes))
    pairs = dict(zip(old, new, strict=False))
    is_view = len(old) == len(new) and all(
        w.algebra.same(x.sizes[before], sizes[after]) for before, after in pairs.items()
    )
    if is_view or not x.held:
        return x.moved([pairs.get(axis) for axis in range(x.rank)], sizes)
    is_inferred = sum(not isinstance(size, int) for size in sizes) == 1 and 0 not in sizes
    target = [
        size if isinstance(size, int) else -1 if is_inferred else w.size(size) for size in sizes
    ]
    # Axes of one element change nothing here, so they may stay as the value has them.
    is_in_order = x.held == old
    return w.tensor(w.reshape(w.full(x, x.layout if is_in_order else None), target), sizes=sizes)


@translates("concatenate")
def _concatenate(w: Translator, op: Operation, *parts: Tensor) -> Tensor:
    axis = op.attrs["dimension"]
    filled = [part for part in parts if part.sizes[axis] != 0] or [parts[0]]
    if len(filled) == 1:
        return filled[0]
    order, sizes = filled[0].order, list(filled[0].sizes)
    sizes[axis] = sum((part.sizes[axis] for part in filled), start=0)
    value = w.op("ConcatV2", [w.full(part, order) for part in filled], order.index(axis))
    return w.tensor(value, order, sizes)


@translates("reverse")
def _reverse(w: Translator, op: Operation, x: Tensor) -> Tensor:
    x = w.stored(x)
    axes = [index for index, axis in enumerate(x.layout) if axis in op.attrs["dimensions"]]
    return w.mapped(lambda value: w.op("ReverseV2", value, w.const(axes)), x) if axes else x


@translates("pad dynamic_pad")
def _pad(w: Translator, op: Operation, x: Tensor, filler: Tensor, *amounts: Tensor) -> Tensor:
    if amounts:
        low, high, between = w.listed(amounts[0]), w.listed(amounts[1]), w.numbers(amounts[2])
    else:
        names = ("edge_padding_low", "edge_padding_high", "interior_padding")
        low, high, between = (op.attrs[name] for name in names)
    order, fill = x.order, w.full(filler)
    steps = [1 if x.sizes[axis] in (0, 1) else between[axis] + 1 for axis in order]
    front, back = ([w.size(side[axis]) for axis in order] for side in (low, high))
    value = padded(w, spread(w, w.full(x, order), steps, fill), front, back, fill)
    return w.result(op, value, order)
