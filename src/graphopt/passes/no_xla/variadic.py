"""XLA's sort, its reduction of several tensors at once, and its scatter."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.ir import Node, Value
from graphopt.passes.no_xla.indexing import Indexing, integers, spelt_out
from graphopt.passes.no_xla.scalars import applied, function_named, plain_op
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import Size, combine, sliced, transposed
from graphopt.tfapi.xla_protos import dimension_numbers, has_batching

OnElements: TypeAlias = Callable[[Sequence[Value]], list[Value]]
"""A function of scalars, applied to tensors that broadcast."""

_MAX_COMPARED = 4096
"""The longest axis that is sorted by comparing all pairs."""
_SCATTERS = op_kinds.by_op(
    {"Add": "AddV2", "Max": "Maximum LogicalOr", "Min": "Minimum LogicalAnd"}
)


@rule(Op(["XlaVariadicReduce", "XlaVariadicReduceV2"], name="node"), checked=False)
def lower_variadic_reduce(rw: Rewriter, node: Node) -> list[Value]:
    function = partial(applied, rw, function_named(rw, node.attr("reducer")))
    return reduced_in_pairs(rw, node.inputs, node.attr("dimensions_to_reduce"), function)


def reduced_in_pairs(
    rw: Rewriter, operands: Sequence[Value], reduced: Sequence[int], function: OnElements
) -> list[Value]:
    """Neighbours are combined until one is left, which suits any associative function.

    The second half of the operands are the initial values.
    """
    count, axes, sizes = len(operands) // 2, sorted(reduced), rw.sizes(operands[0])
    kept = [axis for axis in range(len(sizes)) if axis not in axes]
    width, rest = (
        math.prod(rw.static_dim(operands[0], a) for a in axes),
        [sizes[a] for a in kept],
    )
    rw.require(width, "it reduces an empty axis")
    rows = [rw.reshape(transposed(rw, x, axes + kept), [width, -1]) for x in operands[:count]]
    spare: list[list[Value]] = []
    while width > 1:
        if width % 2:
            spare.append([sliced(rw, x, 0, width - 1, 0) for x in rows])
        pairs = [sliced(rw, x, 0, start, width - 1 + start, 2) for start in (0, 1) for x in rows]
        rows, width = function(pairs), width // 2
    for later in reversed(spare):
        rows = function([*rows, *later])
    return [rw.reshape(x, rest) for x in function([*operands[count:], *rows])]


@rule(Op(["XlaVariadicSort", "XlaKeyValueSort", "XlaSort"], name="node"), checked=False)
def lower_sort(rw: Rewriter, node: Node) -> list[Value]:
    is_variadic = node.op == "XlaVariadicSort"
    axis = integers(rw, node.inputs[-1])[0] if is_variadic else -1
    function = function_named(rw, node.attr("comparator")) if is_variadic else None
    op, compared = plain_op(function) if function else ("Less", [0, 1])
    operands = node.inputs[: len(node.outputs)]
    if function is None or (op in ("Less", "Greater") and sorted(compared) == [0, 1]):
        is_falling = (op == "Greater") == (compared == [0, 1])
        return sorted_along(rw, operands, axis, partial(by_first, rw, is_falling))
    return sorted_along(rw, operands, axis, partial(ranked, rw, partial(applied, rw, function)))


def sorted_along(
    rw: Rewriter, operands: Sequence[Value], axis: int, placed: Callable[[list[Value]], Value]
) -> list[Value]:
    """`placed` gives, for each place in the operands' rows, the element that belongs there."""
    order = list(range(rw.rank(operands[0])))
    order[axis], order[-1] = order[-1], order[axis]
    turned = [transposed(rw, x, order) for x in operands]
    sizes = rw.sizes(turned[0])
    rows = [rw.reshape(x, [-1, sizes[-1]]) for x in turned]
    places = placed(rows)
    starts = rw.op("Range", 0, rw.op("Size", places), sizes[-1])
    places = rw.op("AddV2", places, rw.op("ExpandDims", starts, 1))
    found = [rw.op("GatherV2", rw.reshape(x, [-1]), places, 0) for x in rows]
    return [transposed(rw, rw.reshape(x, sizes), order) for x in found]


def by_first(rw: Rewriter, is_falling: bool, rows: list[Value]) -> Value:
    """It is stable."""
    keys = rows[0] if is_falling else _reversed(rw, rows[0])
    return rw.node("TopKV2", keys, rw.sizes(rows[0])[1]).output(1)


def _reversed(rw: Rewriter, keys: Value) -> Value:
    """In the opposite order. The lowest integer has no negative."""
    if "int" not in (keys.dtype or ""):
        return rw.op("Neg", keys)
    return rw.op("Sub", np.array(-1).astype(keys.dtype), keys)


def ranked(rw: Rewriter, before: OnElements, rows: list[Value]) -> Value:
    """An element's place is the number of those that come before it."""
    width = rw.static_dim(rows[0], 1)
    rw.require(
        width <= _MAX_COMPARED, f"a comparator of its own sorts over {_MAX_COMPARED} elements"
    )
    (is_less,) = before([rw.op("ExpandDims", x, axis) for x in rows for axis in (2, 1)])
    places = rw.op("Range", 0, width, 1)
    is_earlier = rw.op("Less", rw.op("ExpandDims", places, 1), places)
    is_more = rw.transpose(is_less, [0, 2, 1])
    wins_tie = rw.op("LogicalAnd", is_earlier, rw.op("Equal", is_less, is_more))
    wins = rw.op("LogicalOr", wins_tie, rw.op("LogicalAnd", is_less, rw.op("LogicalNot", is_more)))
    return rw.node("TopKV2", rw.op("Neg", rw.op("Sum", rw.cast(wins, "float32"), 1)), width).output(
        1
    )


@rule(
    Op("XlaScatter", Any("x"), Any("starts"), Any("updates"), name="node"),
    checked=False,
)
def lower_scatter(rw: Rewriter, node: Node, x: Value, starts: Value, updates: Value) -> Value:
    numbers = dimension_numbers("Scatter", node.attrs["dimension_numbers"].s)
    rw.require(not has_batching(numbers), "the scatter has batching dimensions")
    how = Indexing(
        numbers.update_window_dims,
        numbers.inserted_window_dims,
        numbers.scatter_dims_to_operand_dims,
        numbers.index_vector_dim,
    )
    combiner = plain_op(function_named(rw, node.attr("update_computation")))
    return scattered(rw, x, starts, updates, how, *combiner)


def scattered(
    rw: Rewriter,
    x: Value,
    starts: Value,
    updates: Value,
    how: Indexing,
    op: str,
    operands: list[int],
) -> Value:
    """A window that sticks out is left out, by sending its elements to a spare place."""
    if (op, operands) == ("Sub", [0, 1]):
        op, updates = "AddV2", rw.op("Neg", updates)
    is_set, is_plain = (op, operands) == ("Identity", [1]), sorted(operands) == [0, 1]
    rw.require(
        is_set or (is_plain and op in (*_SCATTERS, "Mul")), "it combines in a way of its own"
    )
    starts, how = spelt_out(rw, x, starts, how)
    sizes, given = rw.sizes(x), rw.sizes(updates)
    extents = iter(given[axis] for axis in how.window_axes)
    window = [1 if axis in how.dropped else next(extents) for axis in range(len(sizes))]
    # The last axes, which every window covers whole, move as one row.
    lead = 1 + max(a for a, size in enumerate(sizes) if a in how.indexed or window[a] != size)
    count, row = _product(rw, sizes[:lead]), [_product(rw, sizes[lead:])] * (lead < len(sizes))
    strides = [_product(rw, sizes[axis + 1 : lead]) for axis in range(lead)]

    starts = rw.reshape(starts, [-1, len(how.indexed)])
    room = rw.vector([combine(rw, "Sub", sizes[axis], window[axis]) for axis in how.indexed])
    inside = rw.op("Maximum", rw.op("Minimum", starts, rw.cast(room, starts.dtype or "")), 0)
    fits = rw.op("All", rw.op("Equal", inside, starts), rw.const(1), keep_dims=True)
    corners = rw.op("Mul", rw.cast(inside, "int32"), rw.vector([strides[a] for a in how.indexed]))
    places = rw.op("Sum", corners, rw.const(1), keep_dims=True)
    offsets = rw.const([0])
    for extent, stride in zip(window, strides, strict=False):
        if extent != 1:
            steps = rw.op("Mul", rw.op("Range", 0, extent, 1), stride)
            offsets = rw.reshape(rw.op("AddV2", rw.op("ExpandDims", offsets, 1), steps), [-1])
    places = rw.reshape(rw.op("SelectV2", fits, rw.op("AddV2", places, offsets), count), [-1, 1])
    outer = [axis for axis in range(len(given)) if axis not in how.window_axes]
    values = rw.reshape(transposed(rw, updates, [*outer, *how.window_axes]), [-1, *row])
    flat = rw.op("Pad", rw.reshape(x, [count, *row]), rw.const([[0, 1], *[[0, 0]] * len(row)]))
    if op == "Mul":
        rows = combine(rw, "AddV2", count, 1)
        factors = rw.op("UnsortedSegmentProd", values, rw.reshape(places, [-1]), rows)
        flat = rw.op("Mul", flat, factors)
    else:
        flat = rw.op(f"TensorScatter{_SCATTERS.get(op, 'Update')}", flat, places, values)
    return rw.reshape(sliced(rw, flat, 0, 0, -1), sizes)


def _product(rw: Rewriter, sizes: Sequence[Size]) -> Size:
    return reduce(partial(combine, rw, "Mul"), sizes) if sizes else 1


RULES = [lower_variadic_reduce, lower_sort, lower_scatter]
