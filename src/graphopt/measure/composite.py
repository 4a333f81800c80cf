"""Makes the generated parts of a sparse or ragged input fit one another.

A TF1 signature names the parts of a sparse `s`. A TF2 signature flattens any composite `s` to
`s`, `s_1`, `s_2`, so there the parts can only be told by their names and shapes.
"""

import numpy as np

from graphopt.targets.runner import Arrays


def align_sparse(arrays: Arrays) -> None:
    """One value in each row, along the diagonal."""
    for name, indices in arrays.items():
        stem = name.removesuffix("/indices")
        shape_name = f"{name}_2" if stem == name else f"{stem}/dense_shape"
        if _are_int64(arrays, name, 2) and _are_int64(arrays, shape_name, 1):
            count, rank = indices.shape
            if stem != name or len(arrays[shape_name]) == rank:
                arrays[name] = np.arange(count, dtype=np.int64)[:, None].repeat(rank, 1)
                arrays[shape_name] = np.full(rank, count, np.int64)


def align_ragged(arrays: Arrays) -> None:
    """One value in each row. It would spoil an ordinary input of such a name, so it is a guess."""
    for name, values in arrays.items():
        if values.ndim and _are_int64(arrays, f"{name}_1", 1):
            arrays[f"{name}_1"] = np.arange(len(values) + 1, dtype=np.int64)


def _are_int64(arrays: Arrays, name: str, rank: int) -> bool:
    return name in arrays and arrays[name].dtype.name == "int64" and arrays[name].ndim == rank
