"""The first values of the state that a model's caller holds, in a file beside the model."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from graphopt.errors import explained
from graphopt.ir.program import Carried


def state_file(model: Path) -> Path:
    return model.with_name(f"{model.name}.state.npz")


def write_state(carried: Mapping[str, Carried], model: Path) -> None:
    """`numpy.savez` would take an input named `file` for its own argument."""
    if not carried:
        return
    with zipfile.ZipFile(state_file(model), "w") as archive:
        for key, (_, initial) in carried.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, initial.astype(bytes) if initial.dtype == object else initial)


def read_state(model: Path) -> dict[str, np.ndarray]:
    if not (file := state_file(model)).is_file():
        return {}
    with explained(f"Cannot read {file}", "Export the model again."), np.load(file) as archive:
        return dict(archive)
