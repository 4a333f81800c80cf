"""Slices that an unrolled Python loop takes from one tensor, as one Split."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from graphopt.analysis import calls
from graphopt.analysis.effects import Effect
from graphopt.analysis.subscripts import Subscript, sole_cut
from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import reachable
from graphopt.rewriting import Any, Op, Rewriter, rule

_SLICES = ("StridedSlice", "Slice")


class Span(NamedTuple):
    """A slice that cuts one axis and takes all of the others."""

    axis: int
    cut: slice
    drops_axis: bool


@rule(Op(_SLICES, Any("x"), name="first"))
def slices_to_split(rw: Rewriter, first: Node, x: Value) -> Value | None:
    siblings = list(_slices_of(rw, x))
    return _merged(rw, first, siblings) if all(n.inputs[0] == x for n in siblings) else None


# A region's inputs get unrelated random values, which two reads of one variable never have.
@rule(Op(_SLICES, Any("x"), name="first"), checked=False)
def slices_of_one_variable_to_split(rw: Rewriter, first: Node, x: Value) -> Value | None:
    siblings = list(_slices_of(rw, x))
    return _merged(rw, first, siblings) if any(n.inputs[0] != x for n in siblings) else None


RULES = [slices_to_split, slices_of_one_variable_to_split]


def _merged(rw: Rewriter, first: Node, siblings: list[Node]) -> Value | None:
    x = first.inputs[0]
    own = _span(rw, first)
    if own is None or (x.dtype in types.INDEX_TYPES and rw.fact(x).elements is not None):
        return None
    spans = {
        node: span
        for node in siblings
        if node.device == first.device and _gates(node) == _gates(first)
        if (span := _span(rw, node)) and span.axis == own.axis
    }
    if len(spans) < 2:
        return None
    size = rw.static_dim(x, own.axis)
    bounds = {node: span.cut.indices(size)[:2] for node, span in spans.items()}
    ranges = _disjoint(bounds[first], [b for b in bounds.values() if b[0] < b[1]])
    chosen = [node for node in spans if bounds[node] in ranges]
    rw.require(first in chosen and len(chosen) > 1, "the slices overlap")
    if len(ranges) == 1:
        # Repeats of one slice: a Split would copy the rest of the tensor for nothing.
        chosen = [node for node in chosen if spans[node].drops_axis == own.drops_axis]
        if len(chosen) == 1:
            return None
        results = dict.fromkeys(chosen, rw.like(first).output())
    else:
        taken = sum(stop - start for start, stop in ranges)
        rw.require(2 * taken >= size, "the slices take less than half of the tensor")
        parts = _split(rw, x, own.axis, size, ranges)
        results = {
            node: rw.op("Squeeze", parts[bounds[node]], squeeze_dims=[own.axis])
            if spans[node].drops_axis
            else parts[bounds[node]]
            for node in chosen
        }
    for node in chosen:
        if node is not first:
            rw.replace(node, results[node])
    return results[first]


def _split(
    rw: Rewriter, x: Value, axis: int, size: int, ranges: list[tuple[int, int]]
) -> dict[tuple[int, int], Value]:
    edges = sorted({0, size, *(edge for bounds in ranges for edge in bounds)})
    parts = list(pairwise(edges))
    sizes = [stop - start for start, stop in parts]
    if len(set(sizes)) == 1:
        split = rw.node("Split", rw.const(axis), x, num_split=len(parts))
    else:
        split = rw.node("SplitV", x, rw.const(sizes), rw.const(axis), num_split=len(parts))
    return dict(zip(parts, split.outputs, strict=True))


def _disjoint(own: tuple[int, int], ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """As many ranges as fit beside `own` without overlap."""
    chosen, end = [own] if own in ranges else [], 0
    for start, stop in sorted(set(ranges), key=lambda bounds: bounds[::-1]):
        if start >= end and (stop <= own[0] or start >= own[1]):
            chosen.append((start, stop))
            end = stop
    return chosen


def _span(rw: Rewriter, node: Node) -> Span | None:
    axis, cut, drops_axis = sole_cut(node, list(map(rw.fact, node.inputs))) or Subscript(None)
    if axis is None or not cut or cut.step != 1 or calls.has_custom_gradient(node):
        return None
    # A Slice refuses to reach beyond the tensor. Its range would be clipped to fit.
    lies_inside = (rw.shape(node.inputs[0]) or ())[axis] is None or rw.cannot_fail(node)
    return Span(axis, cut, drops_axis) if lies_inside else None


def _slices_of(rw: Rewriter, x: Value) -> Iterator[Node]:
    for value in reachable([x], lambda value: _aliases(rw, value)):
        yield from (n for n, slot in rw.graph.uses(value) if slot == 0 and n.op in _SLICES)


def _aliases(rw: Rewriter, value: Value) -> Iterator[Value]:
    """Neighbours with the same value. Tracing reads a variable anew for each of its slices."""
    node = value.node
    if _is_plain_identity(node):
        yield node.inputs[0]
    yield from (reader.output() for reader in value.readers if _is_plain_identity(reader))
    if node.op == "ReadVariableOp" and not node.control_inputs:
        handle, effects = node.inputs[0], rw.context.facts.effects
        users = handle.readers
        if all(effects.of(user) is Effect.READS for user in users):
            yield from (u.output() for u in users if u.op == node.op and not u.control_inputs)


def _is_plain_identity(node: Node) -> bool:
    is_special = node.control_inputs or node.device or node.name in node.graph.fed
    return node.op == "Identity" and not is_special and not calls.has_custom_gradient(node)


def _gates(node: Node) -> set[Node]:
    """What the slice waits for. In a v1 graph its constants say which branch it is in."""
    return {n for part in (node, *(v.node for v in node.inputs[1:])) for n in part.control_inputs}
