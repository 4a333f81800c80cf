"""XLA's sort, its reduction of several tensors at once, and its scatter."""

import math

import numpy as np

from graphopt.ir import Graph, Node, Value
from graphopt.passes.no_xla.indexing import index_vector_last, integers
from graphopt.passes.no_xla.scalars import applied, function_named, plain_op
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import sliced, transposed
from graphopt.tfapi.xla_protos import dimension_numbers, has_batching

_MAX_COMPARED = 4096
"""The longest axis that is sorted by comparing all pairs."""
_SCATTERS = {"AddV2": "Add", "Maximum": "Max", "Minimum": "Min"}


@rule(Op(["XlaVariadicReduce", "XlaVariadicReduceV2"], name="node"), checked=False)
def lower_variadic_reduce(rw: Rewriter, node: Node) -> list[Value]:
    """Neighbours are combined until one is left, which suits any associative function."""
    function, count = function_named(rw, node.attr("reducer")), len(node.inputs) // 2
    axes, sizes = sorted(node.attr("dimensions_to_reduce")), rw.sizes(node.inputs[0])
    kept = [axis for axis in range(len(sizes)) if axis not in axes]
    width, rest = (
        math.prod(rw.static_dim(node.inputs[0], a) for a in axes),
        [sizes[a] for a in kept],
    )
    rw.require(width, "it reduces an empty axis")
    rows = [rw.reshape(transposed(rw, x, axes + kept), [width, -1]) for x in node.inputs[:count]]
    spare: list[list[Value]] = []
    while width > 1:
        if width % 2:
            spare.append([sliced(rw, x, 0, width - 1, 0) for x in rows])
        pairs = [sliced(rw, x, 0, start, width - 1 + start, 2) for start in (0, 1) for x in rows]
        rows, width = applied(rw, function, pairs), width // 2
    for later in reversed(spare):
        rows = applied(rw, function, [*rows, *later])
    return [rw.reshape(x, rest) for x in applied(rw, function, [*node.inputs[count:], *rows])]


@rule(Op(["XlaVariadicSort", "XlaKeyValueSort", "XlaSort"], name="node"), checked=False)
def lower_sort(rw: Rewriter, node: Node) -> list[Value]:
    """It is always stable."""
    operands, rank = node.inputs[: len(node.outputs)], rw.rank(node.inputs[0])
    is_variadic, order = node.op == "XlaVariadicSort", list(range(rank))
    axis = integers(rw, node.inputs[-1])[0] if is_variadic else -1
    order[axis], order[-1] = order[-1], order[axis]
    turned = [transposed(rw, x, order) for x in operands]
    sizes = rw.sizes(turned[0])
    rows = [rw.reshape(x, [-1, sizes[-1]]) for x in turned]
    function = function_named(rw, node.attr("comparator")) if is_variadic else None
    op, compared = plain_op(function) if function else ("Less", [0, 1])
    if function is None or (op in ("Less", "Greater") and sorted(compared) == [0, 1]):
        is_falling = (op == "Greater") == (compared == [0, 1])
        places = rw.node(
            "TopKV2", rows[0] if is_falling else _reversed(rw, rows[0]), sizes[-1]
        ).output(1)
    else:
        places = _ranked(rw, function, rows)
    starts = rw.op("Range", 0, rw.op("Size", places), sizes[-1])
    places = rw.op("AddV2", places, rw.op("ExpandDims", starts, 1))
    found = [rw.op("GatherV2", rw.reshape(x, [-1]), places, 0) for x in rows]
    return [transposed(rw, rw.reshape(x, sizes), order) for x in found]


def _reversed(rw: Rewriter, keys: Value) -> Value:
    """In the opposite order. The lowest integer has no negative."""
    if "int" not in (keys.dtype or ""):
        return rw.op("Neg", keys)
    return rw.op("Sub", np.array(-1).astype(keys.dtype), keys)


def _ranked(rw: Rewriter, before: Graph, rows: list[Value]) -> Value:
    """For each place, the element that belongs there: the one that as many others come before."""
    width = rw.static_dim(rows[0], 1)
    rw.require(
        width <= _MAX_COMPARED, f"a comparator of its own sorts over {_MAX_COMPARED} elements"
    )
    (is_less,) = applied(
        rw, before, [rw.op("ExpandDims", x, axis) for x in rows for axis in (2, 1)]
    )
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
    """A window that sticks out is left out, by sending its elements to a spare place."""
    numbers = dimension_numbers("Scatter", node.attrs["dimension_numbers"].s)
    rw.require(not has_batching(numbers), "the scatter has batching dimensions")
    op, operands = plain_op(function_named(rw, node.attr("update_computation")))
    is_set, is_plain = (op, operands) == ("Identity", [1]), sorted(operands) == [0, 1]
    rw.require(
        is_set or (is_plain and op in (*_SCATTERS, "Mul")), "it combines in a way of its own"
    )
    shape, inner = rw.static_shape(x), list(numbers.update_window_dims)
    extents = iter(rw.static_dim(updates, axis) for axis in inner)
    window = [1 if a in numbers.inserted_window_dims else next(extents) for a in range(len(shape))]
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
    indexed, size = list(numbers.scatter_dims_to_operand_dims), math.prod(shape)

    starts = rw.reshape(index_vector_last(rw, starts, numbers.index_vector_dim), [-1, len(indexed)])
    starts = starts if starts.dtype == "int32" else rw.cast(starts, "int64")
    inside = rw.op("Maximum", rw.op("Minimum", starts, np.subtract(shape, window)[indexed]), 0)
    fits = rw.op("All", rw.op("Equal", inside, starts), rw.const(1), keep_dims=True)
    corners = rw.op("Mul", rw.cast(inside, "int32"), strides[indexed])
    offsets = strides @ np.indices(window).reshape(len(shape), -1)
    places = rw.op("AddV2", rw.op("Sum", corners, rw.const(1), keep_dims=True), offsets)
    places = rw.reshape(rw.op("SelectV2", fits, places, size), [-1, 1])
    outer = [axis for axis in range(rw.rank(updates)) if axis not in inner]
    values = rw.reshape(transposed(rw, updates, outer + inner), [-1])
    flat = rw.op("Pad", rw.reshape(x, [-1]), rw.const([[0, 1]]))
    if op == "Mul":
        factors = rw.op("UnsortedSegmentProd", values, rw.reshape(places, [-1]), size + 1)
        flat = rw.op("Mul", flat, factors)
    else:
        flat = rw.op(f"TensorScatter{_SCATTERS.get(op, 'Update')}", flat, places, values)
    return rw.reshape(sliced(rw, flat, 0, 0, -1), shape)


RULES = [lower_variadic_reduce, lower_sort, lower_scatter]
