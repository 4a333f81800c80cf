"""Proofs that an op cannot fail, so that it may run where the original model did not run it."""

from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import Entry, Fact, factored, quotient, same_size
from graphopt.analysis.facts import Scope
from graphopt.analysis.subscripts import slice_subscripts
from graphopt.ir import Node, types

_PROOFS: dict[str, Callable[[Node, list[Fact]], bool]] = {}
_proves = op_kinds.filing_in(_PROOFS)
_TOTAL = op_kinds.UNARY | op_kinds.ops(
    "Const Identity IdentityN NoOp OnesLike Rank ReadVariableOp Shape Size StopGradient ZerosLike"
)
_DIVISIONS = op_kinds.ops("Div FloorDiv FloorMod Mod Pow RealDiv TruncateDiv TruncateMod")


def cannot_fail(scope: Scope, node: Node) -> bool:
    """Whether the node succeeds on any values that its inputs can have."""
    if node.op in _TOTAL or (node.outputs and all(scope.of(v).constant for v in node.outputs)):
        return True
    inputs = [scope.of(value) for value in node.inputs]
    proof = _PROOFS.get(node.op)
    return proof is not None and all(f.shape is not None for f in inputs) and proof(node, inputs)


def _sizes(fact: Fact) -> tuple[Entry, ...]:
    return fact.sizes or ()


def _integers(fact: Fact) -> list[int] | None:
    return None if fact.small is None else fact.small.ravel().tolist()


def _all_equal(shapes: Sequence[Sequence[Entry]]) -> bool:
    return len(set(map(len, shapes))) == 1 and all(
        same_size(sizes[0], size) for sizes in zip(*shapes, strict=True) for size in sizes[1:]
    )


def _broadcast(shapes: Iterable[Sequence[Entry]]) -> bool:
    axes = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return all(_all_equal([[size] for size in sizes if size != 1] or [[]]) for sizes in axes)


@_proves([*op_kinds.BINARY, "SelectV2"])
def _elementwise(node: Node, inputs: list[Fact]) -> bool:
    if node.op in _DIVISIONS and node.attr("T") not in types.FLOATS:
        divisor = _integers(inputs[1])
        if not divisor or min(divisor) <= 0:
            return False
    return _broadcast(map(_sizes, inputs))


@_proves("BiasAdd")
def _bias(node: Node, inputs: list[Fact]) -> bool:
    x, bias = map(_sizes, inputs)
    return node.attr("data_format") == "NHWC" and len(x) > 1 and _all_equal([x[-1:], bias])


@_proves(op_kinds.MATMULS)
def _product(node: Node, inputs: list[Fact]) -> bool:
    left, right = map(_sizes, inputs)
    flags = op_kinds.transpose_flags(node.op)
    return (
        min(len(left), len(right)) >= 2
        and same_size(left[-1 - node.attr(flags[0])], right[-2 + node.attr(flags[1])])
        and _broadcast([left[:-2], right[:-2]])
    )


@_proves("Softmax LogSoftmax")
def _softmax(_: Node, inputs: list[Fact]) -> bool:
    return bool(inputs[0].shape)


@_proves(op_kinds.REDUCTIONS)
def _reduction(_: Node, inputs: list[Fact]) -> bool:
    rank, axes = len(_sizes(inputs[0])), _integers(inputs[1])
    return axes is not None and all(-rank <= axis < rank for axis in axes)


@_proves("Transpose")
def _transpose(_: Node, inputs: list[Fact]) -> bool:
    return sorted(_integers(inputs[1]) or [-1]) == list(range(len(_sizes(inputs[0]))))


@_proves("ExpandDims")
def _expand(_: Node, inputs: list[Fact]) -> bool:
    return inputs[1].as_axis(len(_sizes(inputs[0])) + 1) is not None


@_proves("Squeeze")
def _squeeze(node: Node, inputs: list[Fact]) -> bool:
    sizes = _sizes(inputs[0])
    return all(-len(sizes) <= a < len(sizes) and sizes[a] == 1 for a in node.attr("squeeze_dims"))


@_proves("Reshape")
def _reshape(_: Node, inputs: list[Fact]) -> bool:
    target = inputs[1].elements
    if target is None or target.count(-1) > 1:
        return False
    whole, part = factored(_sizes(inputs[0])), factored(size for size in target if size != -1)
    if whole is None or part is None or part[0] <= 0:
        return False
    return quotient(whole, part) is not None if -1 in target else whole == part


@_proves("Fill")
def _fill(_: Node, inputs: list[Fact]) -> bool:
    sizes = inputs[0].elements
    return sizes is not None and None not in sizes and inputs[1].shape == ()


@_proves("Pack")
def _pack(_: Node, inputs: list[Fact]) -> bool:
    return _all_equal([_sizes(fact) for fact in inputs])


@_proves("ConcatV2")
def _concat(_: Node, inputs: list[Fact]) -> bool:
    shapes = [_sizes(fact) for fact in inputs[:-1]]
    axis = inputs[-1].as_axis(len(shapes[0]))
    return axis is not None and _all_equal([(*s[:axis], *s[axis + 1 :]) for s in shapes])


@_proves("Split")
def _split(node: Node, inputs: list[Fact]) -> bool:
    sizes = _sizes(inputs[1])
    axis = inputs[0].as_axis(len(sizes))
    size = None if axis is None else sizes[axis]
    return isinstance(size, int) and size % node.attr("num_split") == 0


@_proves("SplitV")
def _split_by_sizes(_: Node, inputs: list[Fact]) -> bool:
    sizes, parts = _sizes(inputs[0]), _integers(inputs[1])
    axis = inputs[2].as_axis(len(sizes))
    size = None if axis is None else sizes[axis]
    if not isinstance(size, int) or parts is None:
        return False
    return sum(parts) + 1 <= size if -1 in parts else sum(parts) == size


@_proves("Unpack")
def _unpack(node: Node, inputs: list[Fact]) -> bool:
    sizes, axis = _sizes(inputs[0]), int(node.attr("axis"))
    return -len(sizes) <= axis < len(sizes) and sizes[axis] == int(node.attr("num"))


@_proves("StridedSlice")
def _strided_slice(node: Node, inputs: list[Fact]) -> bool:
    """A range is clipped to the tensor, wherever it lies. Only an index can miss."""
    items, steps = slice_subscripts(node, inputs), _integers(inputs[3])
    if items is None or steps is None or 0 in steps:
        return False
    for item in items:
        if item.drops_axis and item.axis is not None:
            size = _sizes(inputs[0])[item.axis]
            if item.cut is None or not isinstance(size, int) or not -size <= item.cut.start < size:
                return False
    return True


@_proves("Slice")
def _slice(_: Node, inputs: list[Fact]) -> bool:
    sizes, begins, counts = _sizes(inputs[0]), _integers(inputs[1]), _integers(inputs[2])
    if begins is None or counts is None or not len(sizes) == len(begins) == len(counts):
        return False
    return all(
        (begin, count) == (0, -1) or (isinstance(size, int) and 0 <= begin <= size - max(count, 0))
        for size, begin, count in zip(sizes, begins, counts, strict=True)
    )


@_proves("GatherV2 ResourceGather")
def _gather(node: Node, inputs: list[Fact]) -> bool:
    sizes, indices = inputs[0].content_shape or (), inputs[1].constant
    axis = inputs[2].as_axis(len(sizes)) if node.op == "GatherV2" else 0
    if not sizes or axis is None or indices is None or node.attr("batch_dims"):
        return False
    size = sizes[axis]
    return isinstance(size, int) and bool(((indices.array >= 0) & (indices.array < size)).all())
