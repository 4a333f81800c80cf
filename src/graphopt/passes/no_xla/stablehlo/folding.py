"""Operations on short integer tensors, which are half of a module with symbolic sizes."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graphopt.ir import types
from graphopt.passes.no_xla.stablehlo.module import Operation
from graphopt.passes.no_xla.stablehlo.sizes import Amount
from graphopt.passes.no_xla.stablehlo.tensors import Tensor, TensorWriter
from graphopt.passes.no_xla.stablehlo.writer import wrapped

_MAX_ENTRIES = 16
_MAX_FACTORS = 12


def entries_of(w: TensorWriter, x: Tensor) -> np.ndarray | None:
    """Any integer scalar is a symbol."""
    sizes = [size for size in x.sizes if isinstance(size, int)]
    if x.value is None or not _is_short(x.dtype, sizes) or len(sizes) < x.rank:
        return x.entries
    if x.value.node.op == "Const" and (known := w.constant(w.full(x))) is not None:
        return known.astype(object)
    if x.held:
        return None
    return np.full(sizes, w.algebra.symbol(w.full(Tensor(x.dtype, (), x.value, x.layout))))


def _is_short(dtype: str, shape: Sequence[int | None]) -> bool:
    return (
        dtype in types.INDEX_TYPES and 0 < (types.element_count(tuple(shape)) or 0) <= _MAX_ENTRIES
    )


def folded(w: TensorWriter, op: Operation, operands: Sequence[Tensor]) -> Tensor | None:
    if len(op.results) != 1 or not _is_short(dtype := op.results[0].type, op.results[0].shape):
        return None
    shape = tuple(size or 0 for size in op.results[0].shape)
    if op.name == "constant":
        return Tensor.of_entries(op.attrs["value"].astype(object), dtype)
    elementwise = _elementwise(w, dtype).get(op.name)
    if elementwise is None and op.name not in ("reshape", "concatenate", "slice", "convert"):
        return None
    arrays = [found for x in operands if (found := entries_of(w, x)) is not None]
    if len(arrays) < len(operands):
        return None
    if elementwise is not None:
        entries = [_kept_short(w, dtype, elementwise(*each)) for each in np.broadcast(*arrays)]
    elif op.name == "concatenate":
        entries = list(np.concatenate(arrays, op.attrs["dimension"]).flat)
    elif op.name == "slice":
        bounds = (op.attrs[name] for name in ("start_indices", "limit_indices", "strides"))
        entries = list(np.array(arrays[0][tuple(map(slice, *bounds))], object).flat)
    else:
        widens = (operands[0].dtype, dtype) == ("int32", "int64")
        if widens and not all(map(w.algebra.is_small, arrays[0].flat)):
            return None
        entries = [_kept_short(w, dtype, entry) for entry in arrays[0].flat]
    return Tensor.of_entries(np.array(entries, object).reshape(shape), dtype)


def _elementwise(w: TensorWriter, dtype: str) -> dict[str, Callable[..., Amount]]:
    return {
        "add": operator.add,
        "subtract": lambda a, b: 0 if w.algebra.same(a, b) else a - b,
        "multiply": operator.mul,
        "negate": operator.neg,
        "maximum": partial(_extreme, w, dtype, "Maximum"),
        "minimum": partial(_extreme, w, dtype, "Minimum"),
        "clamp": partial(clamped, w, dtype),
    }


def clamped(w: TensorWriter, dtype: str, low: Amount, x: Amount, high: Amount) -> Amount:
    return _extreme(w, dtype, "Minimum", _extreme(w, dtype, "Maximum", x, low), high)


def _extreme(w: TensorWriter, dtype: str, op: str, first: Amount, second: Amount) -> Amount:
    for larger, smaller in ((first, second), (second, first)):
        if w.algebra.at_least(larger, smaller):
            return larger if op == "Maximum" else smaller
    return w.algebra.symbol(w.op(op, w.scalar(first, dtype), w.scalar(second, dtype)))


def _kept_short(w: TensorWriter, dtype: str, amount: Amount) -> Amount:
    if isinstance(amount, int):
        return wrapped(amount, dtype)
    is_long = sum(len(symbols) for symbols, _ in amount.terms) > _MAX_FACTORS
    return w.algebra.symbol(w.scalar(amount, dtype)) if is_long else amount
