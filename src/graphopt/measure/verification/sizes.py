"""The other sizes at which to call a model, chosen by what it has accepted so far."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from graphopt.grouping import grouped

Shapes: TypeAlias = dict[str, tuple[int, ...]]

_MODERATE = 64
_CHEAP_TO_MULTIPLY = 128 * 128
_MAX_ALONE = 8


class InputAxis(NamedTuple):
    input: str
    position: int
    size: int


Groups: TypeAlias = list[list[InputAxis]]
"""The axes of a group change together."""


def try_sizes(
    shapes: Shapes, free: Sequence[InputAxis], accepts: Callable[[Shapes, bool], bool]
) -> list[InputAxis]:
    """Calls `accepts` with new shapes, and whether they are tiny. Returns the axes that never
    changed in an accepted call."""
    verdicts = {tuple(shapes.values()): True}
    changed: set[InputAxis] = set()

    def attempt(groups: Groups, sizes: Iterable[int], is_tiny: bool = False) -> bool:
        chosen = {axis: size for group, size in zip(groups, sizes, strict=False) for axis in group}
        new = _resized(shapes, chosen)
        key = tuple(new.values())
        if key not in verdicts:
            verdicts[key] = accepts(new, is_tiny)
        if verdicts[key]:
            changed.update(axis for axis, size in chosen.items() if size != axis.size)
        return verdicts[key]

    batches = [*grouped((a for a in free if not a.position), lambda axis: axis.size).values()]
    inner = [axis for axis in free if axis.position]
    by_place = [*grouped(inner, lambda axis: (axis.position, axis.size)).values()]
    by_size = [*grouped(inner, lambda axis: axis.size).values()]
    # Which axes must be equal is not declared: ids and their mask are, two sentences need not be.
    for groups in ([[axis] for axis in inner], by_place, by_size):
        if attempt(batches + groups, [*_odd(batches, 2), *_odd(groups, _MODERATE)]):
            break
    if inner:
        attempt(batches + by_place, _multiples(batches, by_place))
        attempt(batches + by_place, [*[2] * len(batches), *range(2, 2 + len(by_place))], True)
    attempt(batches + by_place, itertools.repeat(1), bool(inner))
    for group in (batches + by_place + by_size)[:_MAX_ALONE]:
        size = group[0].size
        for other in (size + 1 | 1, max(size // 2, 1), 2 * size):
            if not changed.issuperset(group):
                attempt([group], [other])
    return [axis for axis in free if axis not in changed]


def _odd(groups: Groups, cap: int) -> list[int]:
    """Unequal to each other, and near the old sizes unless those are large."""
    sizes: list[int] = []
    for old in (group[0].size for group in groups):
        odd = itertools.count(max(min(old, cap), 2) | 1, 2)
        sizes.append(next(size for size in odd if size != old and size not in sizes))
    return sizes


def _multiples(batches: Groups, inner: Groups) -> list[int]:
    """A U-Net takes no odd size. And a Reshape to -1 takes these, rightly or not."""
    first, *others = [group[0].size for group in inner]
    if math.prod([first, *others]) > _CHEAP_TO_MULTIPLY:
        return [*[2] * len(batches), first // 2, *others]
    rows = [min(group[0].size, 2) for group in batches]
    return [*rows, 2 * first, *(3 * size for size in others[:1]), *others[1:]]


def _resized(shapes: Shapes, chosen: Mapping[InputAxis, int]) -> Shapes:
    return {
        name: tuple(chosen.get(InputAxis(name, i, size), size) for i, size in enumerate(shape))
        for name, shape in shapes.items()
    }
