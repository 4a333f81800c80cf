"""Matrix products, convolutions and Fourier transforms."""

import contextlib
from collections.abc import Sequence

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.ir import Value, types
from graphopt.passes.depthwise import grouped_to_depthwise
from graphopt.passes.no_xla.products import Operand, channels_last_orders, convolved, subscripts
from graphopt.passes.no_xla.stablehlo.module import Operation
from graphopt.passes.no_xla.stablehlo.sizes import Amount
from graphopt.passes.no_xla.stablehlo.tensors import Tensor
from graphopt.passes.no_xla.stablehlo.translator import Translator, translates
from graphopt.passes.no_xla.windows import Sliding, padded
from graphopt.rewriting.building import combine
from graphopt.rewriting.rewriter import DeclinedError


@translates("dot_general")
def _dot(w: Translator, op: Operation, x: Tensor, y: Tensor) -> Tensor:
    return w.cast_to(op.results[0].type, _product(w, op, x, y))


def _widest(op: Operation) -> str:
    """The type to compute in, if the result's is narrower than an operand's."""
    dtypes = [slot.type for slot in (op.results[0], *op.operands[:2])]
    floats = [dtype for dtype in dtypes if dtype in types.FLOATS]
    return max(floats, key=types.item_bytes) if dtypes[0] in floats else dtypes[0]


def _product(w: Translator, op: Operation, x: Tensor, y: Tensor) -> Tensor:
    numbers, dtype = op.attrs["dot_dimension_numbers"], _widest(op)
    left = Operand(x.rank, numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions)
    right = Operand(y.rank, numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions)
    x, y = w.cast_to(dtype, x), w.cast_to(dtype, y)
    sizes = [*(x.sizes[a] for a in (*left.batch, *left.free)), *(y.sizes[a] for a in right.free)]
    layout, batch = list(range(len(sizes))), len(left.batch)
    if not batch and len(left.free) == 1 < len(right.free):
        # A matrix times a stack of them, as in `jax.image.resize`.
        x, y, left, right, layout = y, x, right, left, [*layout[1:], 0]
    is_stack = len(left.free) == 1 or (left.free and not batch)
    if len(left.summed) != 1 or len(right.free) != 1 or not is_stack:
        first, second, result = subscripts(left, right)
        terms = ("".join(term[a] for a in t.order) for term, t in ((first, x), (second, y)))
        operands = [w.full(x, x.order), w.full(y, y.order)]
        value = w.op("Einsum", operands, equation=f"{','.join(terms)}->{result}")
        return w.tensor(value, layout, sizes)
    if batch and y.order[-1] == right.summed[0] and x.order[-1] != left.summed[0]:
        # Attention writes values times weights. The other way round, neither is transposed.
        x, y, left, right = y, x, right, left
        layout[-2:] = layout[:-3:-1]
    turns_x = len(left.free) == 1 and x.order.index(left.summed[0]) < x.order.index(left.free[0])
    turns_y = y.order.index(right.summed[0]) > y.order.index(right.free[0])
    rows = [*left.summed, *left.free] if turns_x else [*left.free, *left.summed]
    columns = [*right.free, *right.summed] if turns_y else [*right.summed, *right.free]
    name = "MatMul" if len(sizes) == 2 else "BatchMatMulV2"
    flags = dict(zip(op_kinds.transpose_flags(name), (turns_x, turns_y), strict=True))
    value = w.op(
        name, w.full(x, [*left.batch, *rows]), w.full(y, [*right.batch, *columns]), **flags
    )
    return w.tensor(value, layout, sizes)


def sliding_of(
    w: Translator, count: int, pads: Sequence[Amount] | None, *steps: Sequence[int] | None
) -> Sliding:
    """`steps` are the strides, the gaps in the input and those in the window."""
    strides, x_gaps, gaps = (each or [1] * count for each in steps)
    amounts = [w.size(pad) for pad in pads or [0] * 2 * count]
    return Sliding(strides, amounts[::2], amounts[1::2], x_gaps, gaps)


def padding_of(op: Operation) -> list[int] | None:
    return np.ravel(op.attrs["padding"]).tolist() if "padding" in op.attrs else None


@translates("convolution dynamic_conv")
def _convolution(w: Translator, op: Operation, x: Tensor, kernel: Tensor, *given: Tensor) -> Tensor:
    numbers, dtype, spatial = op.attrs["dimension_numbers"], _widest(op), x.rank - 2
    steps = (op.attrs.get(name) for name in ("window_strides", "lhs_dilation", "rhs_dilation"))
    sliding = sliding_of(w, spatial, w.listed(given[0]) if given else padding_of(op), *steps)
    missing = [None] * (2 - spatial)
    sliding = sliding.along([*missing, *range(spatial)])
    x_axes, kernel_axes, result_axes = channels_last_orders(numbers)
    images = w.cast(w.full(x, [x_axes[0], *missing, *x_axes[1:]]), dtype)
    weights = w.cast(w.full(kernel, [*missing, *kernel_axes]), dtype)
    if turned := [
        len(missing) + a for a, is_ in enumerate(op.attrs.get("window_reversal", ())) if is_
    ]:
        weights = w.op("ReverseV2", weights, w.const(turned))
    groups, batch_groups = op.attrs["feature_group_count"], op.attrs["batch_group_count"]
    is_planar = spatial <= 2 and groups == 1 and set(sliding.strides) == {1}
    value = None
    if is_planar and numbers.input_feature_dimension == 0:
        value = _filter_gradient(w, images, weights, sliding, batch_groups)
    elif is_planar and batch_groups == 1 and max(sliding.x_gaps) > 1 and set(sliding.gaps) == {1}:
        value = _transposed(w, images, weights, sliding)
    if value is None:
        value = convolved(w, _batch_as_groups(w, images, batch_groups), weights, sliding)
        if (conv := value.node).op == "Conv2D" and groups * batch_groups > 1:
            with contextlib.suppress(DeclinedError):
                found = grouped_to_depthwise.build(w, conv, *conv.inputs)
                value = found if isinstance(found, Value) else value
    value = w.cast(value, op.results[0].type)
    return w.result(op, value, [result_axes[0], *missing, *result_axes[1:]])


def _batch_as_groups(w: Translator, x: Value, groups: int) -> Value:
    if groups == 1:
        return x
    batch, *space, channels = w.sizes(x)
    apart = w.reshape(x, [groups, combine(w, "FloorDiv", batch, groups), *space, channels])
    turned = w.transpose(apart, [*range(1, len(space) + 2), 0, len(space) + 2])
    return w.reshape(turned, [*w.sizes(turned)[:-2], combine(w, "Mul", channels, groups)])


def _transposed(w: Translator, x: Value, kernel: Value, sliding: Sliding) -> Value | None:
    """Without the zeros between the pixels, on which most of the products would be spent."""
    *window, _, filters = w.sizes(kernel)
    (batch, *space, _), steps = w.sizes(x), sliding.x_gaps
    extents = [extent for extent in window if isinstance(extent, int)]
    # oneDNN can crash on a window that skips pixels.
    if len(extents) < 2 or any(extent < step for extent, step in zip(extents, steps, strict=True)):
        return None
    cuts = [
        [combine(w, "Sub", pad, extent - 1) for pad, extent in zip(side, extents, strict=True)]
        for side in (sliding.low, sliding.high)
    ]
    overlaps = [extent - step for extent, step in zip(extents, steps, strict=True)]
    is_same = cuts == [[-(n // 2) for n in overlaps], [n // 2 - n for n in overlaps]]
    sizes = [
        combine(w, "AddV2", combine(w, "Mul", size, step), 0 if is_same else overlap)
        for size, step, overlap in zip(space, steps, overlaps, strict=True)
    ]
    shape = w.vector([batch, *sizes, filters])
    weights = w.transpose(w.op("ReverseV2", kernel, w.const([0, 1])), [0, 1, 3, 2])
    how = {"strides": [1, *steps, 1], "padding": "SAME" if is_same else "VALID"}
    value = w.op("Conv2DBackpropInput", shape, weights, x, **how)
    if is_same:
        return value
    return padded(w, value, [0, *cuts[0], 0], [0, *cuts[1], 0], w.const(0, x.dtype))


def _filter_gradient(
    w: Translator, x: Value, kernel: Value, sliding: Sliding, groups: int
) -> Value | None:
    """JAX writes it as a convolution whose channels are the examples."""
    channels, steps = w.sizes(x)[0], sliding.gaps
    is_depthwise = groups > 1
    if max(sliding.x_gaps) > 1 or (is_depthwise and (groups != channels or steps[0] != steps[1])):
        return None
    zero = w.const(0, x.dtype)
    images = padded(
        w, w.transpose(x, [3, 1, 2, 0]), [0, *sliding.low, 0], [0, *sliding.high, 0], zero
    )
    errors = w.transpose(kernel, [2, 0, 1, 3])
    *sizes, filters = w.sizes(errors)[1:]
    window = [
        combine(w, "Sub", whole, combine(w, "Mul", combine(w, "Sub", size, 1), step))
        for whole, size, step in zip(w.sizes(images)[1:3], sizes, steps, strict=True)
    ]
    if any(isinstance(n, int) and n < step for n, step in zip(window, steps, strict=True)):
        return None
    last = combine(w, "FloorDiv", filters, groups)
    name = f"{op_kinds.DEPTHWISE if is_depthwise else 'Conv2D'}BackpropFilter"
    shape = w.vector([*window, channels, last])
    found = w.op(name, images, shape, errors, strides=[1, *steps, 1], padding="VALID")
    if is_depthwise:
        return w.reshape(found, [1, *window, filters])
    return w.transpose(w.op("Reshape", found, shape), [2, 0, 1, 3])


@translates("fft")
def _fourier(w: Translator, op: Operation, x: Tensor) -> Value:
    kind, lengths, dtype = op.attrs["fft_type"], op.attrs["fft_length"], op.results[0].type
    name = kind if len(lengths) == 1 else f"{kind}{len(lengths)}D"
    if "R" not in kind:
        return w.op(name, w.full(x))
    return w.op(
        name, w.full(x), w.const(lengths), **{"Treal" if "I" in kind else "Tcomplex": dtype}
    )
