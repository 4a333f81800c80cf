"""Spells out the shorthand of StridedSlice's masks and of Einsum's equation, axis by axis."""

from typing import NamedTuple, cast

from graphopt.analysis.fact import Fact
from graphopt.ir import Node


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
    """The one item of a StridedSlice that does something, if it cuts an axis of the input."""
    items = slice_subscripts(node, inputs) or []
    cuts = [item for item in items if not item.is_whole or item.axis is None]
    return cuts[0] if len(cuts) == 1 and cuts[0].axis is not None else None


def einsum_labels(node: Node, inputs: list[Fact]) -> tuple[list[str], str] | None:
    """A letter for each axis of each operand, and of the result.

    The axes of an ellipsis, which alone may broadcast, get digits.
    """
    left, arrow, result = node.attr("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow or len(terms) != len(inputs):
        return None
    operands, longest = [], ""
    for term, fact in zip(terms, inputs, strict=True):
        if fact.shape is None:
            return None
        unnamed = len(fact.shape) - len(term.replace("...", ""))
        if not 0 <= unnamed <= (9 if "..." in term else 0):
            return None
        digits = "987654321"[9 - unnamed :]
        longest = max(longest, digits, key=len)
        operands.append(term.replace("...", digits))
    result = result.replace("...", longest)
    is_valid = set(longest) <= set(result) <= set("".join(operands))
    return (operands, result) if is_valid else None
