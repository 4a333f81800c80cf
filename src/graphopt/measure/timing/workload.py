"""The calls that are timed or priced: what --shape and --inputs mean together."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphopt.cost.estimating import shape_of
from graphopt.errors import InputError
from graphopt.ir import Program, Signature, types
from graphopt.ir.signature import find_input
from graphopt.measure.request import Request, Shapes
from graphopt.measure.samples import Sampler, checked_feeds
from graphopt.targets.runner import Arrays, Runner

TIMED_SHAPES = 3
"""Compiling for each of many shapes would eat any budget."""
_BATCH = 8


@dataclass(frozen=True)
class Workload:
    feeds: list[Arrays]
    """One for each shape. The middle, the smallest and the largest come first."""
    generated: bool = False
    calls: int | None = None
    """How many calls share the cost of compiling; None when that does not count."""

    @property
    def timed(self) -> list[Arrays]:
        return self.feeds[:TIMED_SHAPES]

    @property
    def shapes(self) -> list[dict[str, tuple[int, ...]]]:
        return [{name: array.shape for name, array in feeds.items()} for feeds in self.feeds]


def samplers_of(program: Program, signature: Signature, request: Request) -> list[Sampler]:
    """One for each distinct --shape. It uses the arrays of --inputs if they have that shape."""
    given = checked_feeds(signature, request.inputs or {})

    def at(shapes: Shapes) -> Sampler:
        arrays = ((given.get(find_input(signature, name)), shape) for name, shape in shapes.items())
        fits = all(a is None or types.shapes_compatible(a.shape, shape) for a, shape in arrays)
        inputs = request.inputs if fits else None
        return Sampler(program, signature, replace(request, inputs=inputs, shapes=shapes))

    found = map(at, request.shape_sets)
    distinct = list({tuple(_shapes(sampler)): sampler for sampler in found}.values())
    if len(distinct) <= TIMED_SHAPES:
        return distinct
    by_size = sorted(distinct, key=lambda sampler: sum(map(math.prod, _shapes(sampler))))
    return list(dict.fromkeys([by_size[len(by_size) // 2], by_size[0], by_size[-1], *by_size]))


def find_workload(
    runner: Runner, signature: Signature, samplers: list[Sampler], batch: int | None = None
) -> Workload:
    """With the first guess at what was not given that the model runs on."""

    def resized(feeds: Arrays) -> Arrays:
        return feeds if batch is None else with_batch(signature, feeds, batch)

    first, *others = samplers
    sample, _ = first.first_accepted(runner, batch or 1, altered=resized)
    feeds = [sample.feeds, *(sampler.alike(sample) for sampler in others)]
    return Workload(list(map(resized, feeds)), generated=bool(sample.assumed or others))


def _shapes(sampler: Sampler) -> list[tuple[int, ...]]:
    return [shape_of(given) for _, given in sorted(sampler.outline().inputs.items())]


def batch_sizes(given: Iterable[int] | int | str | None) -> tuple[int, ...]:
    if given is None:
        return ()
    items = str(given).split(",") if isinstance(given, str | int) else map(str, given)
    sizes = [int(item) if item.strip().isdecimal() else 0 for item in items]
    if not sizes or min(sizes) < 1:
        raise InputError(f"Cannot read the batch sizes {given}. Write them as --batch 1,8,32.")
    return tuple(dict.fromkeys(sizes))


def batched_inputs(signature: Signature) -> set[str]:
    """The inputs whose first axis is free."""
    return {name for name, ref in signature.inputs.items() if (ref.shape or (1,))[0] is None}


def check_free_batch(signature: Signature) -> None:
    if not batched_inputs(signature):
        shapes = types.format_shapes({name: ref.shape for name, ref in signature.inputs.items()})
        raise InputError(
            f"No input has a free batch size ({shapes or 'there are none'}). Leave out --batch, or "
            "export the model with None as the first dimension."
        )


def with_batch(signature: Signature, feeds: Mapping[str, np.ndarray], size: int) -> Arrays:
    """Rows are dropped, or repeated in turn."""
    batched = batched_inputs(signature)
    return {name: _resized(a, 0, size) if name in batched else a for name, a in feeds.items()}


def with_other_batch(signature: Signature, feeds: Arrays, most: int = _BATCH) -> Arrays | None:
    """A batch for a single row, and a single row for a batch. None if the size is fixed."""
    rows = [len(feeds[name]) for name in batched_inputs(signature) if name in feeds]
    size = min(most, _BATCH)
    return with_batch(signature, feeds, size if max(rows) <= size // 2 else 1) if rows else None


def with_new_shape(signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays | None:
    """Feeds whose first free axes are longer by one. None if all are fixed."""
    changed = {}
    for name, array in feeds.items():
        shape = signature.inputs[name].shape or ()
        if None in shape:
            axis = shape.index(None)
            changed[name] = _resized(array, axis, array.shape[axis] + 1)
    return {**feeds, **changed} if changed else None


def _resized(array: np.ndarray, axis: int, size: int) -> np.ndarray:
    return np.take(array, range(size), axis, mode="wrap") if array.shape[axis] else array
