"""The same feeds at another size."""

from collections.abc import Iterable, Mapping

import numpy as np

from graphopt.errors import InputError
from graphopt.ir import Signature, types
from graphopt.targets.runner import Arrays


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
        shapes = ", ".join(
            f"{n} {types.format_shape(r.shape)}" for n, r in signature.inputs.items()
        )
        raise InputError(
            f"No input has a free batch size ({shapes or 'there are none'}). Leave out --batch, or "
            "export the model with None as the first dimension."
        )


def with_batch(signature: Signature, feeds: Mapping[str, np.ndarray], size: int) -> Arrays:
    """Rows are dropped, or repeated in turn."""
    batched = batched_inputs(signature)
    return {name: _resized(a, 0, size) if name in batched else a for name, a in feeds.items()}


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
