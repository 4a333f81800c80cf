"""Which part of each operand an op needs to compute one token of its result."""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import Entry, factored, quotient, same_size
from graphopt.analysis.subscripts import axis_labels
from graphopt.ir import Node, Value
from graphopt.passes.simplify.reshapes import fixed_target
from graphopt.rewriting import Rewriter

_POINTWISE = op_kinds.ELEMENTWISE | op_kinds.ops("Identity StopGradient BiasAdd")


class Pick(NamedTuple):
    """The first token, or the last, along an axis."""

    axis: int
    merged: tuple[Entry, int] | None = None
    """Where a Reshape has merged the tokens with other axes: their count and their stride."""


OperandPicks: TypeAlias = Mapping[int, Pick]
"""By input slot. The other inputs are needed whole."""


def operand_picks(rw: Rewriter, node: Node, pick: Pick) -> OperandPicks | None:
    """None when the op mixes tokens, or may do so."""
    shape = rw.shape(node.output())
    if shape is None or any(rw.shape(value) is None for value in node.inputs):
        return None
    from_end = pick.axis - len(shape)
    if node.op in _POINTWISE and node.attr("data_format") != "NCHW":
        return _broadcast(rw, node, pick, from_end)
    if node.op in ("Softmax", "LogSoftmax"):
        return None if from_end == -1 else {0: pick}
    if node.op in op_kinds.RESHAPES:
        return _reshaped(rw, node, pick)
    labels = axis_labels(node, [rw.fact(value) for value in node.inputs])
    if labels is None:
        return None
    terms, label = labels[0], labels[1][pick.axis]
    if "".join(terms).count(label) != 1 or labels[1].count(label) != 1:
        return None
    if node.op in op_kinds.MATMULS and from_end != -2:
        return None  # Only its rows are tokens.
    return {s: pick._replace(axis=t.index(label)) for s, t in enumerate(terms) if label in t}


def narrowed_target(rw: Rewriter, value: Value, pick: Pick) -> list[int] | None:
    """What to give Reshape, for the shape of the picked part of `value`."""
    shape = list(rw.shape(value) or ())
    shape[pick.axis] = None if pick.merged else 1
    return fixed_target(tuple(shape))


def elements_per_token(rw: Rewriter, value: Value, pick: Pick) -> int | None:
    later = (rw.shape(value) or ())[pick.axis + 1 :]
    if not all(later):
        return None
    return math.prod(filter(None, later)) * (pick.merged[1] if pick.merged else 1)


def _sizes(rw: Rewriter, value: Value) -> tuple[Entry, ...]:
    return rw.fact(value).sizes or ()


def _broadcast(rw: Rewriter, node: Node, pick: Pick, from_end: int) -> OperandPicks | None:
    """Picking from operands of unequal lengths would hide that they do not broadcast."""
    picks, total = {}, _sizes(rw, node.output())[pick.axis]
    for slot, value in enumerate(node.inputs):
        sizes = _sizes(rw, value)
        axis = len(sizes) + from_end
        if axis >= 0 and sizes[axis] != 1:
            if not same_size(sizes[axis], total):
                return None
            picks[slot] = pick._replace(axis=axis)
    return picks


def _reshaped(rw: Rewriter, node: Node, pick: Pick) -> OperandPicks | None:
    result, sizes = node.output(), _sizes(rw, node.inputs[0])
    stride = elements_per_token(rw, result, pick)
    if stride is None or narrowed_target(rw, result, pick) is None or not rw.cannot_fail(node):
        return None
    tokens = pick.merged[0] if pick.merged else _sizes(rw, result)[pick.axis]
    for axis, size in reversed(list(enumerate(sizes))):
        if stride == 1 and same_size(size, tokens):
            return {0: Pick(axis)}
        if quotient(factored([size]), factored([tokens, stride])):
            return {0: Pick(axis, (tokens, stride))}
        if not isinstance(size, int) or not size or stride % size:
            break
        stride //= size
    return None
