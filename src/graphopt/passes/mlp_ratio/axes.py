"""For one op: which axes of its inputs and outputs count the same things."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

from graphopt.analysis import op_kinds
from graphopt.analysis.convolution import channel_axis, is_grouped
from graphopt.analysis.fact import Fact
from graphopt.analysis.subscripts import REDUCED, axis_labels, slice_subscripts
from graphopt.ir import Node, Shape, types

EndLabels: TypeAlias = list[Sequence[Hashable]]
"""A label for each axis of each input, then of each output. Equal labels are one axis."""

PRODUCTS = op_kinds.PRODUCTS | op_kinds.FULL_CONVOLUTIONS
COPIES = op_kinds.ops(
    "Identity Snapshot StopGradient CheckNumerics Cast ZerosLike OnesLike EnsureShape "
    "ReadVariableOp Enter Exit NextIteration Switch"
)
"""Each output is laid out as the first input, whatever its rank."""

_BROADCASTING = op_kinds.ELEMENTWISE | op_kinds.ops(
    "Select AddN ClipByValue Merge Assign AssignAdd AssignSub AssignVariableOp "
    "AssignAddVariableOp AssignSubVariableOp ReluGrad TanhGrad SigmoidGrad"
)
_SHAPED_BY_FIRST_INPUT = op_kinds.ops(
    "Fill RandomUniform RandomStandardNormal TruncatedNormal StatelessRandomUniform "
    "StatelessRandomNormal StatelessTruncatedNormal StatelessRandomUniformV2 "
    "StatelessRandomNormalV2 StatelessTruncatedNormalV2"
)
_INDIFFERENT = op_kinds.ops(
    "Shape ShapeN Rank Size VariableShape VarIsInitializedOp IsVariableInitialized "
    "DisableCopyOnRead SaveV2 RestoreV2 Assert PrintV2 StringFormat"
)


class SizeElement(NamedTuple):
    """An element of an integer input that holds a multiple of the hidden width."""

    slot: int
    element: int
    multiple: int


class Link(NamedTuple):
    """What follows for a node when one axis at one of its ends holds the hidden units."""

    axes: list[tuple[int, int, int]]
    """The end, its axis, and how many times the units repeat along that axis."""
    sizes: Sequence[SizeElement] = ()
    mixes: bool = False
    """Whether the op reduces over the units."""


def link(node: Node, ends: list[Fact], end: int, axis: int, parts: int, width: int) -> Link | None:
    """`ends` describes the inputs, then the outputs. None when the op ties the axis to its size."""
    op, first_output = node.op, len(node.inputs)
    shapes = [fact.content_shape for fact in ends]
    if op in _INDIFFERENT:
        return Link([])
    if op in COPIES or op in op_kinds.UNARY:
        return Link([(e, axis, parts) for e in (0, *range(first_output, len(ends)))])
    if op == "IdentityN":
        return Link([(end % first_output + offset, axis, parts) for offset in (0, first_output)])
    if op in _SHAPED_BY_FIRST_INPUT:
        return Link([], [SizeElement(0, axis, parts)]) if end == first_output else None
    if op in op_kinds.RESHAPES:
        return _reshaped(node, shapes, end, axis, parts)
    if op in ("Split", "SplitV"):
        return _split(node, ends, end, axis, parts, width)
    if op == "StridedSlice":
        return _sliced(node, ends, end, axis, parts, width)
    if op in _BROADCASTING or op.startswith(("Apply", "ResourceApply")):
        return _broadcast(shapes, end, axis, parts)
    found = labels(node, ends)
    if found is None or axis >= len(found[end]) or (label := found[end][axis]) is None:
        return None
    axes = [
        (position, list(term).index(label), parts)
        for position, term in enumerate(found)
        if label in term
    ]
    if op in op_kinds.BATCH_MATMULS:
        axes = [(e, a, p) for e, a, p in axes if (shapes[e] or ())[a] != 1]
    return Link(axes, mixes=op not in PRODUCTS and label not in found[first_output])


def labels(node: Node, ends: list[Fact]) -> EndLabels | None:
    """None stands for an axis that cannot be followed."""
    op, shape = node.op, ends[0].shape
    if shape is None:
        return None
    axes = list(range(len(shape)))
    if op in ("BiasAdd", "BiasAddV1") or (op.startswith("FusedBatchNorm") and "Grad" not in op):
        vectors: EndLabels = [[axes[channel_axis(node)]]] * (len(node.inputs) - 1)
        return [axes, *vectors, axes, *vectors][: len(ends)]
    if op == "L2Loss":
        return [axes, []]
    if op in op_kinds.FULL_CONVOLUTIONS:
        kernel, window = ends[1].shape, [None] * (len(shape) - 2)
        if kernel is None or len(kernel) != len(shape) or is_grouped(node, shape, kernel):
            return None
        is_last = channel_axis(node) == -1
        image, result = (["n", *window, c] if is_last else ["n", c, *window] for c in "io")
        return [image, [*window, "i", "o"], result]
    found = axis_labels(node, ends[:-1])
    return found and [*map(list, found[0]), [None if x == REDUCED else x for x in found[1]]]


def _broadcast(shapes: list[Shape], end: int, axis: int, parts: int) -> Link | None:
    tensors = {position: shape for position, shape in enumerate(shapes) if shape != ()}
    if None in tensors.values():
        # Saving and restoring have unknown ranks, but never broadcast.
        return Link([(e, axis, parts) for e in tensors]) if len(shapes) == 2 else None
    offset = axis - len(shapes[end] or ())
    return Link(
        [
            (position, len(shape) + offset, parts)
            for position, shape in tensors.items()
            if shape and len(shape) >= -offset and shape[offset] != 1
        ]
    )


def _reshaped(node: Node, shapes: list[Shape], end: int, axis: int, parts: int) -> Link | None:
    """The axis survives where it keeps its size, and the count before it or after it."""
    output = len(node.inputs)
    if end not in (0, output):
        return None
    own, other = shapes[end], shapes[output - end]
    if own is None or other is None:
        return None
    count = types.element_count
    for twin, size in enumerate(other):
        sides = ((own[:axis], other[:twin]), (own[axis + 1 :], other[twin + 1 :]))
        lines_up = any(count(a) is not None and count(a) == count(b) for a, b in sides)
        if lines_up and size is not None and size == own[axis]:
            sizes = [SizeElement(1, axis if end else twin, parts)] if node.op == "Reshape" else []
            return Link([(output - end, twin, parts)], sizes)
    return None


def _split(
    node: Node, ends: list[Fact], end: int, axis: int, parts: int, width: int
) -> Link | None:
    """A gated MLP may compute its gate and its value in one layer, and split them."""
    source, outputs = (1 if node.op == "Split" else 0), range(len(node.inputs), len(ends))
    along, shape = ends[0 if source else 2].small, ends[source].shape
    if along is None or shape is None:
        return None
    if int(along) % len(shape) != axis:
        return Link([(e, axis, parts) for e in (source, *outputs)])
    if any(e.shape is None or e.shape[axis] != width for e in ends[outputs.start :]):
        return None
    sizes = [] if source else [SizeElement(1, index, 1) for index in range(len(outputs))]
    return Link([(source, axis, len(outputs)), *((e, axis, 1) for e in outputs)], sizes)


def _sliced(
    node: Node, ends: list[Fact], end: int, axis: int, parts: int, width: int
) -> Link | None:
    items, shape, output = slice_subscripts(node, ends[:4]), ends[0].shape, len(node.inputs)
    if items is None or shape is None or end not in (0, output):
        return None
    kept = [item for item in items if not item.drops_axis]
    item = kept[axis] if end else next(item for item in items if item.axis == axis)
    if item.axis is None or item.cut is None or item.drops_axis or not (size := shape[item.axis]):
        return None
    start, stop, step = item.cut.indices(size)
    if step != 1 or start % width or stop % width or size % width or start >= stop:
        return None
    axes = [(0, item.axis, size // width), (output, kept.index(item), (stop - start) // width)]
    if item.is_whole:
        return Link(axes)
    # Items after an ellipsis count from the end of the list of bounds.
    index, dots = items.index(item), node.attr("ellipsis_mask")
    if dots and index >= dots.bit_length() - 1:
        index += len(ends[1].elements or ()) - len(items)
    return Link(axes, [SizeElement(1, index, start // width), SizeElement(2, index, stop // width)])
