"""Spots outputs that any rewrite, right or wrong, would reproduce."""

from collections.abc import Iterator, Sequence

import numpy as np

from graphopt.measure.verification.compare import compare
from graphopt.targets.runner import Arrays
from graphopt.targets.tensorflow.training import GRADIENT

_ROUNDING = 1e-7


def uninformative_outputs(runs: Sequence[Arrays], inputs_vary: bool) -> Iterator[str]:
    """A warning for each. `runs` are calls of one signature."""
    for name in (name for name in runs[0] if not name.startswith(GRADIENT)):
        if flaw := _flaw([outputs[name] for outputs in runs], inputs_vary):
            yield (
                f"The output {name} is {flaw} on these inputs, so comparing it proves nothing. "
                "Give real inputs with --inputs."
            )


def _flaw(arrays: list[np.ndarray], inputs_vary: bool) -> str | None:
    values = np.concatenate([array.ravel() for array in arrays])
    if not values.size:
        return "empty"
    if values.dtype.kind == "f" and not np.isfinite(values).any():
        return "NaN or infinite"
    if arrays[0].size == 1 and not inputs_vary:
        return None  # One number from one input says nothing either way.
    first, last = arrays[0], arrays[-1]
    same_rows = last[: len(first)] if last.ndim and first.ndim else last
    ignores_inputs = inputs_vary and compare("", first, same_rows, _ROUNDING).agrees
    return "constant" if ignores_inputs or (values == values[:1]).all() else None
