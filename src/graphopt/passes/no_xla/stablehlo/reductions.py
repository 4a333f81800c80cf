"""Reductions over axes and over windows."""

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from graphopt.ir import Value, types
from graphopt.passes.no_xla import windows
from graphopt.passes.no_xla.stablehlo.elementwise import tensorflow_op
from graphopt.passes.no_xla.stablehlo.module import Operation, Region
from graphopt.passes.no_xla.stablehlo.products import padding_of, sliding_of
from graphopt.passes.no_xla.stablehlo.sizes import Amount
from graphopt.passes.no_xla.stablehlo.tensors import Tensor
from graphopt.passes.no_xla.stablehlo.translator import Translator, translates
from graphopt.passes.no_xla.variadic import reduced_in_pairs
from graphopt.passes.no_xla.windows import REDUCTIONS, is_neutral, padded, spread
from graphopt.rewriting.building import shifted, sliced, total

_CHOOSING = {"compare", "select", "and", "or"}
# TensorFlow may add the terms of a sum in a row, so a longer one goes axis by axis.
_MOST_TERMS = 16384
_RUNNING = {"AddV2": "Cumsum", "Mul": "Cumprod"}


def plain_op(region: Region) -> tuple[str, list[int]]:
    """TensorFlow's op for its one result, and the operands' positions if all are arguments."""
    result, *others = region.results
    if result in region.arguments and not others:
        return "Identity", [region.arguments.index(result)]
    op = result.producer
    if others or op is None or not set(op.operands) <= set(region.arguments):
        return "", []
    return tensorflow_op(op.name, result.type) or "", list(map(region.arguments.index, op.operands))


def _combiner(region: Region) -> str | None:
    op, operands = plain_op(region)
    return op if op in REDUCTIONS and sorted(operands) == [0, 1] else None


@translates("reduce")
def _reduce(w: Translator, op: Operation, *operands: Tensor) -> Tensor | Sequence[Tensor | Value]:
    axes, (region,) = op.attrs["dimensions"], op.regions
    if (combiner := _combiner(region)) is not None:
        x, initial = operands
        x = w.cast_to(initial.dtype, x)
        result = _reduced(w, REDUCTIONS[combiner], x, axes)
        may_exceed = x.dtype in types.FLOATS and combiner in ("Maximum", "Minimum")
        if is_neutral(w, combiner, w.full(initial)) and not may_exceed:
            return result
        return w.mapped(partial(w.op, combiner), result, initial)
    if len(operands) == 4 and (found := _extreme_with_place(w, region, axes, *operands)):
        return found
    return reduced_in_pairs(w, list(map(w.full, operands)), axes, partial(w.on_elements, region))


def _reduced(w: Translator, name: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The value keeps the axes, since most results are broadcast along them again."""
    x = w.solid(x, axes)
    own = [index for index, axis in enumerate(x.layout) if axis in axes]
    count = math.prod(n if isinstance(n, int) else math.inf for n in (x.sizes[a] for a in axes))
    is_long = name == "Sum" and x.dtype in types.FLOATS and count > _MOST_TERMS
    for stage in [[index] for index in own] if is_long else [own] * bool(own):
        x = w.mapped(partial(_kept, w, name, stage), x)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    places = [kept.index(axis) if axis in kept else None for axis in range(x.rank)]
    return x.moved(places, [x.sizes[axis] for axis in kept])


def _kept(w: Translator, name: str, axes: list[int], x: Value) -> Value:
    return w.op(name, x, w.const(axes), keep_dims=True)


def _extreme_with_place(
    w: Translator, region: Region, axes: Sequence[int], x: Tensor, places: Tensor, *initial: Tensor
) -> list[Tensor | Value] | None:
    """As `argmax` and `argmin`: a NaN wins, and then the first of equals."""
    is_counted = places.value in w.counts and places.held == axes
    if not is_counted or w.constant(w.full(initial[1])) != 0:
        return None
    is_float, axis = x.dtype in types.FLOATS, axes[0]
    choice = _choice_of(w, region, x.dtype, places.dtype)
    combiner = choice and tensorflow_op(choice.lower(), x.dtype)
    if not choice or not combiner or not is_neutral(w, combiner, w.full(initial[0])):
        return None
    values, name = w.full(x), REDUCTIONS[choice]
    wins = w.cast(values, "int32") if x.dtype == "bool" else values
    if is_float:  # ArgMax passes over a NaN.
        is_best = w.op("Equal", values, w.op(name, values, w.const(axes), keep_dims=True))
        is_nan = w.op("NotEqual", values, values)
        wins = w.op("SelectV2", is_nan, w.const(2.0), w.cast(is_best, "float32"))
    place = w.op("ArgMax" if is_float else f"Arg{name}", wins, axis, output_type="int32")
    return [_reduced(w, REDUCTIONS[combiner], x, axes), w.cast(place, places.dtype)]


def _choice_of(w: Translator, region: Region, dtype: str, place_dtype: str) -> str | None:
    """A function that only compares and selects shows all that it does on a few pairs."""
    if not _CHOOSING.issuperset(op.name for op in region.operations):
        return None
    numbers = [0, 1, math.nan] if dtype in types.FLOATS else [0, 1]
    pairs = [pair for pair in itertools.product(numbers, repeat=2) if not np.isnan(pair).all()]
    a, b, i = np.array([(*pair, place) for pair in pairs for place in (0, 1)]).T
    operands = [(a, dtype), (i, place_dtype), (b, dtype), (1 - i, place_dtype)]
    results = w.on_elements(region, [w.const(*operand) for operand in operands])
    found = [np.asarray(w.constant(result), float) for result in results]
    for combiner, is_better in (("Maximum", a > b), ("Minimum", a < b)):
        first_wins = is_better | np.isnan(a) | ((a == b) & (i == 0))
        expected = np.where(first_wins, [a, i], [b, 1 - i])
        if all(np.array_equal(*each, equal_nan=True) for each in zip(found, expected, strict=True)):
            return combiner
    return None


@translates("reduce_window")
def _reduce_window(w: Translator, op: Operation, x: Tensor, *initial: Tensor) -> Tensor:
    steps = [
        op.attrs.get(name) for name in ("window_strides", "base_dilations", "window_dilations")
    ]
    window = op.attrs["window_dimensions"]
    return windowed(w, op, op.regions[0], [x, *initial], window, padding_of(op), steps)


def windowed(
    w: Translator,
    op: Operation,
    region: Region,
    operands: Sequence[Tensor],
    window: Sequence[Amount],
    pads: Sequence[Amount] | None,
    steps: Sequence[Sequence[int] | None],
) -> Tensor:
    w.require(len(operands) == 2, "it reduces several tensors at once")
    x, initial, combiner = operands[0], w.full(operands[1]), _combiner(region)
    w.require(x.dtype == initial.dtype, "it changes the type")
    if running := _running_axis(w, x, window, pads, steps):
        return _accumulated(w, region, x, initial, *running)
    sliding = sliding_of(w, x.rank, pads, *steps)
    spanned = [axis for axis, extent in enumerate(window) if extent != 1]
    if not spanned and sliding == sliding.along([None] * x.rank):
        return x
    combiner = w.known(combiner, windows.NOT_PLAIN)
    w.require(is_neutral(w, combiner, initial), windows.NOT_NEUTRAL)
    is_global = all(w.algebra.same(window[axis], x.sizes[axis]) for axis in spanned)
    unstrided = [1 if axis in spanned else step for axis, step in enumerate(sliding.strides)]
    if is_global and sliding._replace(strides=unstrided) == sliding.along([None] * x.rank):
        kept = [axis for axis in range(x.rank) if axis not in spanned]
        sizes = [1 if axis in spanned else size for axis, size in enumerate(x.sizes)]
        return _reduced(w, REDUCTIONS[combiner], x, spanned).moved(kept, sizes)
    extents = [size for size in map(w.algebra.plainest, window) if isinstance(size, int)]
    w.require(len(extents) == x.rank, "the size of its window is not fixed")
    moving = [a for a in x.order if extents[a] > 1 or sliding.along([a]) != sliding.along([None])]
    still = [axis for axis in x.order if axis not in moving]
    layout: list[int | None] = [*x.order]
    if len(moving) in (1, 2) and len(still) <= 2:
        first, last = [*still, None, None][:2]
        layout = [first, *[None] * (2 - len(moving)), *moving, last]
    extents = [1 if axis is None else extents[axis] for axis in layout]
    (slot,), sliding = op.results, sliding.along(layout)
    is_averaged = all(r.name == "divide" and r.operands[0] is slot for r in slot.readers)
    value = windows.pooled(w, w.full(x, layout), initial, combiner, extents, sliding, is_averaged)
    return w.result(op, value, layout)


def _running_axis(
    w: Translator,
    x: Tensor,
    window: Sequence[Amount],
    pads: Sequence[Amount] | None,
    steps: Sequence[Sequence[int] | None],
) -> tuple[int, bool] | None:
    """For such as a cumulative sum: its axis, and whether it runs backwards."""
    axes = [axis for axis, extent in enumerate(window) if extent != 1]
    if len(axes) != 1 or not pads or any(step != 1 for each in steps for step in each or ()):
        return None
    (axis,) = axes
    for is_reversed in (False, True):
        expected = [
            window[axis] - 1 if i == 2 * axis + is_reversed else 0 for i in range(len(pads))
        ]
        if all(map(w.algebra.same, [*pads, window[axis]], [*expected, x.sizes[axis]])):
            return axis, is_reversed
    return None


def _accumulated(
    w: Translator, region: Region, x: Tensor, initial: Value, axis: int, is_reversed: bool
) -> Tensor:
    value, combiner = w.full(x), _combiner(region)
    w.require(combiner is None or is_neutral(w, combiner, initial), windows.NOT_NEUTRAL)
    if combiner in _RUNNING:
        return w.tensor(w.op(_RUNNING[combiner], value, axis, reverse=is_reversed), sizes=x.sizes)
    if not isinstance(length := x.sizes[axis], int):
        name = REDUCTIONS[w.known(combiner, windows.NOT_PLAIN)]
        places = w.reshape(w.op("Range", 0, w.size(length), 1), [-1, *[1] * (x.rank - axis - 1)])
        counts = w.op(
            "LessEqual" if is_reversed else "GreaterEqual", w.op("ExpandDims", places, 1), places
        )
        pairs = w.op("SelectV2", counts, w.op("ExpandDims", value, axis), initial)
        return w.tensor(w.op(name, pairs, w.const([axis + 1])), sizes=x.sizes)
    # Each step doubles the stretch that an element covers.
    for distance in (1 << step for step in range((length - 1).bit_length())):
        earlier, later = sliced(w, value, axis, 0, -distance), sliced(w, value, axis, distance, 0)
        (joined,) = w.on_elements(region, [earlier, later])
        done = sliced(w, value, axis, *((-distance, 0) if is_reversed else (0, distance)))
        value = w.op("ConcatV2", [joined, done] if is_reversed else [done, joined], axis)
    return w.tensor(value, sizes=x.sizes)


@translates("select_and_scatter")
def _pooling_gradient(
    w: Translator, op: Operation, x: Tensor, source: Tensor, initial: Tensor
) -> Tensor:
    """Each window sends its part of the source to the first of its extreme elements."""
    select, scatter = op.regions
    test = select.results[0].producer
    is_plain = test is not None and test.name == "compare" and test.operands == select.arguments
    direction = test.attrs["comparison_direction"] if test and is_plain else ""
    w.require(
        direction in ("GE", "LE") and x.dtype in types.FLOATS, "it selects in a way of its own"
    )
    w.require(_combiner(scatter) == "AddV2", windows.NOT_PLAIN)
    window = op.attrs["window_dimensions"]
    w.require(math.prod(window) <= windows.MAX_SLICES, "its window is too large")
    strides, pads = op.attrs.get("window_strides", [1] * x.rank), padding_of(op) or [0] * 2 * x.rank
    worst = w.const(-math.inf if direction == "GE" else math.inf, x.dtype)
    whole, zero = padded(w, w.full(x), pads[::2], pads[1::2], worst), w.const(0, x.dtype)
    parts, left, shares = shifted(w, whole, 0, window, strides), w.full(source), []
    best = reduce(partial(w.op, "Maximum" if direction == "GE" else "Minimum"), parts)
    spans = [(count - 1) * step + 1 for count, step in zip(source.sizes, strides, strict=True)]
    for offset, part in zip(itertools.product(*map(range, window)), parts, strict=True):
        is_chosen = w.op("Equal", part, best)
        share = spread(w, w.op("SelectV2", is_chosen, left, zero), strides, zero)
        left = w.op("SelectV2", is_chosen, zero, left)
        low = [at - pad for at, pad in zip(offset, pads[::2], strict=True)]
        high = [w.size(n - span - at) for n, span, at in zip(x.sizes, spans, low, strict=True)]
        shares.append(padded(w, share, low, high, zero))
    return w.mapped(partial(w.op, "AddV2"), w.tensor(total(w, shares), sizes=x.sizes), initial)
