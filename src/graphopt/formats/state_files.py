"""The first values of the state that a model's caller holds, in a file beside the model."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from graphopt.errors import explained
from graphopt.ir import Signature
from graphopt.ir.program import Carried


def state_file(model: Path) -> Path:
    return model.with_name(f"{model.name}.state.npz")


def write_state(carried: Mapping[str, Carried], model: Path) -> None:
    """Its arrays are feeds. The archive's comment names the output that belongs to each."""
    if not carried:
        return
    with zipfile.ZipFile(state_file(model), "w") as archive:
        archive.comment = json.dumps({key: each.output for key, each in carried.items()}).encode()
        for key, (_, initial) in carried.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, initial.astype(bytes) if initial.dtype == object else initial)


def read_state(model: Path) -> dict[str, Carried]:
    if not (file := state_file(model)).is_file():
        return {}
    with explained(f"Cannot read {file}", "Export the model again."), np.load(file) as archive:
        outputs = json.loads(archive.zip.comment or "{}")
        return {key: Carried(outputs.get(key, f"{key}_next"), archive[key]) for key in archive}


def taken_by(signature: Signature, carried: Mapping[str, Carried]) -> dict[str, Carried]:
    return {
        key: state
        for key, state in carried.items()
        if key in signature.inputs and state.output in signature.outputs
    }
