"""Rules that read a cache and its new entry in place of their concatenation."""

from typing import NamedTuple

from graphopt.analysis import op_kinds
from graphopt.analysis.subscripts import axis_labels, sole_cut
from graphopt.ir import ARGUMENT, Node, Value
from graphopt.ir.traversal import behind_identities
from graphopt.rewriting import Any, Op, Rewriter, rule

# With less to copy than this many times the new entry, a second product costs more.
_MIN_RATIO = 8


class Appended(NamedTuple):
    """`concat([cache, entry], axis)`."""

    cache: Value
    entry: Value
    axis: int
    sizes: tuple[int, int]


def _appended(rw: Rewriter, value: Value) -> Appended | None:
    node = value.node
    is_stacked = node.op == "Pack" and node.attr("axis") == 0
    return _stacked(rw, node) if is_stacked else _concatenated(rw, node)


def _concatenated(rw: Rewriter, node: Node) -> Appended | None:
    if node.op != "ConcatV2" or len(node.inputs) != 3:
        return None
    cache, entry, given = node.inputs
    holder = behind_identities(cache).node
    holder = behind_identities(holder.inputs[0]).node if holder.op == "Unpack" else holder
    axis = rw.fact(given).integer
    if holder.op != ARGUMENT or axis is None:
        return None
    sizes = rw.static_dim(cache, axis), rw.static_dim(entry, axis)
    rw.absorb(node, shared=True)
    return Appended(cache, entry, axis % rw.rank(cache), sizes)


def _stacked(rw: Rewriter, pack: Node) -> Appended | None:
    """Keys and values that travel as one tensor."""
    parts = [part for value in pack.inputs if (part := _concatenated(rw, value.node))]
    if len(parts) != len(pack.inputs) or len({(p.axis, p.sizes) for p in parts}) != 1:
        return None
    unpack = parts[0].cache.node
    if unpack.op != "Unpack" or unpack.attr("axis") or unpack.outputs != [p.cache for p in parts]:
        return None
    rw.absorb(pack, unpack, shared=True)
    entry = rw.op("Pack", [part.entry for part in parts])
    return Appended(unpack.inputs[0], entry, parts[0].axis + 1, parts[0].sizes)


@rule(Op("StridedSlice", Any("joined"), name="cut"))
def slice_of_appended_cache(rw: Rewriter, cut: Node, joined: Value) -> Value | None:
    item = sole_cut(cut, [rw.fact(value) for value in cut.inputs])
    if item is None or item.cut is None or item.drops_axis:
        return None
    parts = _appended(rw, joined)
    if parts is None or parts.axis != item.axis:
        return None
    old, total = parts.sizes[0], sum(parts.sizes)
    return {(0, old, 1): parts.cache, (old, total, 1): parts.entry}.get(item.cut.indices(total))


@rule(Op("SplitV", Any("joined"), Any("sizes"), Any("axis")))
def split_of_appended_cache(
    rw: Rewriter, joined: Value, sizes: Value, axis: Value
) -> list[Value] | None:
    parts, given, along = _appended(rw, joined), rw.constant(sizes), rw.fact(axis).integer
    if parts is None or given is None or along is None:
        return None
    fits = tuple(given.tolist()) == parts.sizes and along % rw.rank(joined) == parts.axis
    return [parts.cache, parts.entry] if fits else None


@rule(Op([*op_kinds.BATCH_MATMULS, "Einsum"], Any("other"), Any("joined"), name="product"))
def product_with_appended_cache(
    rw: Rewriter, product: Node, other: Value, joined: Value
) -> Value | None:
    parts = _concatenated(rw, joined.node)
    if parts is None:
        return None
    rw.require(parts.sizes[0] >= _MIN_RATIO * parts.sizes[1], "the cache is short")
    in_other, in_result = _axes(rw, product, parts.axis)
    if in_other is None and in_result is not None:
        halves = [rw.like(product, [other, part]).output() for part in parts[:2]]
        return rw.op("ConcatV2", halves, in_result)
    if in_other is None or in_result is not None:
        rw.decline("the cache does not grow along an axis of the product itself")
    weights = rw.node("SplitV", other, rw.const(parts.sizes), rw.const(in_other), num_split=2)
    old = rw.like(product, [weights.output(0), parts.cache])
    new = rw.like(product, [weights.output(1), parts.entry])
    return rw.op("AddV2", old.output(), new.output())


def _axes(rw: Rewriter, product: Node, axis: int) -> tuple[int | None, int | None]:
    """Where an axis of the second operand lies in the first operand, and in the result."""
    labels = axis_labels(product, [rw.fact(value) for value in product.inputs])
    if labels is None:
        return None, None
    (first, second), result = labels
    label = second[axis]
    if label.isdigit() or second.count(label) > 1 or first.count(label) > 1:
        return None, None
    return (
        first.index(label) if label in first else None,
        result.index(label) if label in result else None,
    )


RULES = [slice_of_appended_cache, split_of_appended_cache, product_with_appended_cache]
