"""Spells out the shorthand of slices, products, transposes and reductions, axis by axis."""

from collections.abc import Sequence
from string import ascii_letters
from typing import NamedTuple, TypeAlias, cast

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import Fact
from graphopt.ir import Node, Shape

REDUCED = "_"
"""The label of an axis that a reduction keeps, with one element."""
Labels: TypeAlias = tuple[list[str], str]
"""A letter for each axis of each operand, and of the result. Equal letters are one axis."""


class Subscript(NamedTuple):
    """One item of `x[...]`."""

    axis: int | None
    """The input axis; None for a new axis of size one."""
    cut: slice | None = slice(None, None, 1)
    """None when a bound is not known. An index is the slice that holds just its element."""
    drops_axis: bool = False

    @property
    def is_whole(self) -> bool:
        return self.cut in (slice(None, None, 1), slice(0, None, 1)) and not self.drops_axis


def slice_subscripts(node: Node, inputs: list[Fact]) -> list[Subscript] | None:
    """An item for each input axis and each new axis of a StridedSlice."""
    shape, (begins, ends, steps) = inputs[0].shape, (fact.elements for fact in inputs[1:4])
    if shape is None or begins is None or ends is None or steps is None:
        return None
    if not len(begins) == len(ends) == len(steps):
        return None
    open_begin, open_end, ellipsis, new, dropped = (
        {index for index in range(len(begins)) if node.attr(f"{name}_mask") >> index & 1}
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    unnamed = len(shape) - (len(begins) - len(ellipsis | new))
    if unnamed < 0 or len(ellipsis) > 1:
        return None
    axes = iter(range(len(shape)))
    items = []
    for index, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if index in ellipsis:
            items += [Subscript(next(axes)) for _ in range(unnamed)]
        elif index in new:
            items.append(Subscript(None))
        elif index in dropped:
            cut = slice(begin, begin + 1 or None, 1) if isinstance(begin, int) else None
            items.append(Subscript(next(axes), cut, drops_axis=True))
        else:
            start = None if index in open_begin else begin
            stop = None if index in open_end else end
            is_known = (
                (index in open_begin or isinstance(begin, int))
                and (index in open_end or isinstance(end, int))
                and isinstance(step, int)
                and step != 0
            )
            bounds = cast(tuple[int | None, ...], (start, stop, step))
            items.append(Subscript(next(axes), slice(*bounds) if is_known else None))
    return items + [Subscript(axis) for axis in axes]


def sole_cut(node: Node, inputs: list[Fact]) -> Subscript | None:
    """The one item of a Slice or StridedSlice that does something, if it cuts an axis."""
    shape, begins, counts = inputs[0].shape or (), inputs[1].listed, inputs[2].listed
    items = slice_subscripts(node, inputs) or [] if node.op == "StridedSlice" else []
    if node.op == "Slice" and begins and counts and len(shape) == len(begins) == len(counts):
        for axis, (begin, count) in enumerate(zip(begins, counts, strict=True)):
            items.append(Subscript(axis, slice(begin, None if count == -1 else begin + count, 1)))

    def takes_all(item: Subscript) -> bool:
        if item.axis is None or item.cut is None or item.drops_axis:
            return False
        size = shape[item.axis]
        return item.is_whole or (size is not None and item.cut.indices(size) == (0, size, 1))

    cuts = [item for item in items if not takes_all(item)]
    return cuts[0] if len(cuts) == 1 and cuts[0].axis is not None else None


def axis_labels(node: Node, inputs: Sequence[Fact]) -> Labels | None:
    """For a product, a Transpose or a reduction. An operand that lists axes has no labels."""
    shapes = [fact.shape for fact in inputs]
    if node.op == "Einsum":
        return einsum_labels(node.attr("equation"), shapes)
    if node.op in op_kinds.MATMULS:
        left, right = map(node.attr, op_kinds.transpose_flags(node.op))
        equation = f"...{'km' if left else 'mk'},...{'nk' if right else 'kn'}->...mn"
        return einsum_labels(equation, shapes)
    if node.op != "Transpose" and node.op not in op_kinds.REDUCTIONS:
        return None
    own, axes = ascii_letters[: len(shapes[0] or ())], inputs[1].listed
    if not own or axes is None or any(not -len(own) <= axis < len(own) for axis in axes):
        return None
    named = "".join(own[axis] for axis in axes)
    if node.op == "Transpose":
        return ([own, ""], named) if sorted(named) == sorted(own) else None
    return [own, ""], "".join(REDUCED * node.attr("keep_dims") if x in named else x for x in own)


def einsum_labels(equation: str, shapes: Sequence[Shape]) -> Labels | None:
    """The axes of an ellipsis, which alone may broadcast, get digits."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow or len(terms) != len(shapes):
        return None
    operands, longest = [], ""
    for term, shape in zip(terms, shapes, strict=True):
        unnamed = -1 if shape is None else len(shape) - len(term.replace("...", ""))
        if not 0 <= unnamed <= (9 if "..." in term else 0):
            return None
        digits = "987654321"[9 - unnamed :]
        longest = max(longest, digits, key=len)
        operands.append(term.replace("...", digits))
    result = result.replace("...", longest)
    is_valid = set(longest) <= set(result) <= set("".join(operands))
    return (operands, result) if is_valid else None
