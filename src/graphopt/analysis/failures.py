"""Proofs that an op cannot fail, so that it may run where it did not, or need not run at all.

What a reshape demands of its input may be all that stands between a wrong size and a wrong answer,
so a rule may remove one only when that is sure to be met, or when another op demands it too.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import Dim, Entry, Fact, Factors, factored, quotient, same_size
from graphopt.analysis.facts import Scope
from graphopt.analysis.subscripts import slice_subscripts
from graphopt.ir import Node, Value, types

_MAX_DEPTH = 16

_PROOFS: dict[str, Callable[[Node, list[Fact]], bool]] = {}
_proves = op_kinds.filing_in(_PROOFS)
_TOTAL = op_kinds.UNARY | op_kinds.ops(
    "Const Identity IdentityN NoOp OnesLike Rank ReadVariableOp Shape Size StopGradient ZerosLike"
)


class Demand(NamedTuple):
    """A number of elements: `number` times the `symbols`, or any multiple of that."""

    number: int
    symbols: Counter[Dim]
    is_open: bool = False

    def follows_from(self, other: "Demand | None") -> bool:
        if other is None or not self.is_open:
            return self == other
        return self.number > 0 and not other.number % self.number and self.symbols <= other.symbols


def cannot_fail(scope: Scope, node: Node) -> bool:
    """Whether the node succeeds on any values that its inputs can have."""
    if node.op in _TOTAL or (node.outputs and all(scope.of(v).constant for v in node.outputs)):
        return True
    if node.op == "Reshape":
        x, target = node.inputs
        return (target.node.op == "Shape" and target.node.inputs == [x]) or fits(scope, node, x)
    inputs = [scope.of(value) for value in node.inputs]
    proof = _PROOFS.get(node.op)
    return proof is not None and all(f.shape is not None for f in inputs) and proof(node, inputs)


def is_implied(scope: Scope, node: Node, later: Demand | None) -> bool:
    """Whether a reshape accepts every input whose elements meet the `later` demand."""
    demand = demand_of(scope, node)
    return cannot_fail(scope, node) or (demand is not None and demand.follows_from(later))


def _sizes(fact: Fact) -> tuple[Entry, ...]:
    return fact.sizes or ()


def _all_equal(shapes: Sequence[Sequence[Entry]]) -> bool:
    return len(set(map(len, shapes))) == 1 and all(
        same_size(sizes[0], size) for sizes in zip(*shapes, strict=True) for size in sizes[1:]
    )


def _broadcast(shapes: Iterable[Sequence[Entry]]) -> bool:
    axes = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return all(_all_equal([[size] for size in sizes if size != 1] or [[]]) for sizes in axes)


@_proves([*op_kinds.BINARY, "SelectV2"])
def _elementwise(node: Node, inputs: list[Fact]) -> bool:
    if node.op in op_kinds.INTEGER_CHECKS and node.attr("T") not in types.FLOATS:
        divisor = inputs[1].listed
        if not divisor or min(divisor) <= 0:
            return False
    return _broadcast(map(_sizes, inputs))


@_proves("BiasAdd")
def _bias(node: Node, inputs: list[Fact]) -> bool:
    x, bias = map(_sizes, inputs)
    return node.attr("data_format") == "NHWC" and len(x) > 1 and _all_equal([x[-1:], bias])


@_proves(op_kinds.MATMULS)
def _matrix_product(node: Node, inputs: list[Fact]) -> bool:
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
    rank, axes = len(_sizes(inputs[0])), inputs[1].listed
    return axes is not None and all(-rank <= axis < rank for axis in axes)


@_proves("Transpose")
def _transpose(_: Node, inputs: list[Fact]) -> bool:
    return sorted(inputs[1].listed or [-1]) == list(range(len(_sizes(inputs[0]))))


@_proves("ExpandDims")
def _expand(_: Node, inputs: list[Fact]) -> bool:
    return inputs[1].as_axis(len(_sizes(inputs[0])) + 1) is not None


@_proves("Squeeze")
def _squeeze(node: Node, inputs: list[Fact]) -> bool:
    sizes = _sizes(inputs[0])
    return all(-len(sizes) <= a < len(sizes) and sizes[a] == 1 for a in node.attr("squeeze_dims"))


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


@_proves("Split SplitV")
def _split(node: Node, inputs: list[Fact]) -> bool:
    whole, where = (inputs[1], inputs[0]) if node.op == "Split" else (inputs[0], inputs[2])
    axis = where.as_axis(len(_sizes(whole)))
    if axis is None or not isinstance(size := _sizes(whole)[axis], int):
        return False
    if node.op == "Split":
        return not size % node.attr("num_split")
    parts = inputs[1].listed
    return parts is not None and (sum(parts) + 1 <= size if -1 in parts else sum(parts) == size)


@_proves("Unpack")
def _unpack(node: Node, inputs: list[Fact]) -> bool:
    sizes, axis = _sizes(inputs[0]), int(node.attr("axis"))
    return -len(sizes) <= axis < len(sizes) and sizes[axis] == int(node.attr("num"))


@_proves("StridedSlice")
def _strided_slice(node: Node, inputs: list[Fact]) -> bool:
    """A range is clipped to the tensor, wherever it lies. Only an index can miss."""
    items, steps = slice_subscripts(node, inputs), inputs[3].listed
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
    sizes, begins, counts = _sizes(inputs[0]), inputs[1].listed, inputs[2].listed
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


def demand_of_target(sizes: Sequence[Entry]) -> Demand | None:
    return _demand([factored([size]) for size in sizes])


def demand_of(scope: Scope, reshape: Node) -> Demand | None:
    """None when the target is not known, even in terms of other sizes."""
    elements = _elements(scope, reshape.inputs[1], _MAX_DEPTH) if reshape.op == "Reshape" else None
    return None if elements is None else _demand(elements)


def fits(scope: Scope, reshape: Node, value: Value) -> bool:
    """Whether `value` is sure to have as many elements as the Reshape asks for."""
    demand, sizes = demand_of(scope, reshape), scope.of(value).sizes
    if demand is None:
        return False
    return demand.follows_from(Demand(1, Counter(), True)) or (
        sizes is not None and demand.follows_from(demand_of_target(sizes))
    )


def _demand(elements: list[Factors | None]) -> Demand | None:
    fixed = [element for element in elements if element is None or element[0] != -1]
    product, open_count = _product(fixed), len(elements) - len(fixed)
    return None if product is None or open_count > 1 else Demand(*product, bool(open_count))


def _product(factors: Iterable[Factors | None]) -> Factors | None:
    number, symbols = 1, Counter[Dim]()
    for factor in factors:
        if factor is None or factor[0] < 0:
            return None
        number, symbols = number * factor[0], symbols + factor[1]
    return number, symbols


def _elements(scope: Scope, value: Value, depth: int) -> list[Factors | None] | None:
    """Facts follow sizes that are copied. This also follows those that are multiplied."""
    node, known = value.node, scope.of(value).elements
    if known is None:
        return None
    found = [factored([entry]) for entry in known]
    if None not in found or not depth or node.name in node.graph.fed:
        return found
    if node.op == "Size":
        sizes = scope.of(node.inputs[0]).sizes
        return [None if sizes is None else factored(sizes)]
    if node.op not in ("Pack", "ConcatV2", "Identity", "Cast", "Prod", "Mul", "FloorDiv"):
        return found
    inputs = node.inputs[:-1] if node.op in ("ConcatV2", "Prod") else node.inputs
    parts = [e for part in inputs for e in _elements(scope, part, depth - 1) or [None]]
    if node.op in ("Prod", "Mul", "FloorDiv"):
        parts = [_quotient(*parts[:2]) if node.op == "FloorDiv" else _product(parts)]
    return parts if len(parts) == len(found) else found


def _quotient(top: Factors | None, bottom: Factors | None) -> Factors | None:
    return quotient(top, bottom) if top and bottom and min(top[0], bottom[0]) > 0 else None
