"""What the user says about how to call a model."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

import numpy as np

from graphopt.errors import InputError
from graphopt.ir.signature import Signature, parse_shape
from graphopt.progress import Progress, silent
from graphopt.workers.conditions import On

GivenShapes: TypeAlias = Mapping[str, Sequence[int | None] | str]
Shapes: TypeAlias = Mapping[str, tuple[int | None, ...]]
UNNAMED = "arr_0"
"""What numpy.savez calls an array that is given without a name."""


class CallOptions(TypedDict, total=False):
    """The keyword arguments of every function that runs or analyses a model."""

    inputs: Mapping[str, Any] | str | os.PathLike[str] | None
    """Arrays by input or tensor name, or an .npz file of them. Generated when left out."""
    shapes: GivenShapes | Sequence[GivenShapes] | None
    """By input name. Functions that count recompilation take a list of such mappings."""
    signature: str | None
    tags: Sequence[str] | str | None
    outputs: Sequence[str] | str | None
    """A bare graph's tensors to fetch and ops to keep."""
    allow_side_effects: bool
    """Whether ops that write files or call Python may run."""
    train: bool
    """Whether a call is the forward and the backward pass."""
    progress: Progress
    on: On | None
    """Where TensorFlow runs the model. By default on a GPU, if it sees one."""
    timeout: float | None
    """The seconds after which a call counts as hung. By default 45, and one for each MiB."""


@dataclass(frozen=True)
class Request:
    """CallOptions, read and checked."""

    inputs: Mapping[str, np.ndarray] | None = None
    shapes: Shapes = field(default_factory=dict)
    signature: str | None = None
    tags: tuple[str, ...] | None = None
    outputs: tuple[str, ...] = ()
    allow_side_effects: bool = False
    progress: Progress = silent
    more_shapes: tuple[Shapes, ...] = ()
    train: bool = False
    calibration: Mapping[str, np.ndarray] | None = None
    """What a pass observes the model on, in place of `inputs`."""

    @property
    def shape_sets(self) -> tuple[Shapes, ...]:
        return (self.shapes, *self.more_shapes)

    def about(self, signature: Signature) -> "Request":
        """With that signature named. A bare graph's has no name."""
        return replace(self, signature=signature.name or None)

    @classmethod
    def of(cls, options: CallOptions, several_shapes: bool = False) -> "Request":
        if unknown := options.keys() - CallOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        tags, shapes = options.get("tags"), options.get("shapes") or {}
        shape_sets = [
            {name: _shape(shape) for name, shape in given.items()}
            for given in ([shapes] if isinstance(shapes, Mapping) else shapes)
        ]
        if len(shape_sets) > 1 and not several_shapes:
            raise InputError("An input has several shapes. Give one --shape for each input.")
        return cls(
            _arrays(options.get("inputs")),
            shape_sets[0],
            options.get("signature"),
            None if tags is None else names(tags),
            names(options.get("outputs") or ()),
            options.get("allow_side_effects", False),
            options.get("progress", silent),
            more_shapes=tuple(shape_sets[1:]),
            train=options.get("train", False),
        )


def names(given: Sequence[str] | str) -> tuple[str, ...]:
    listed = given.split(",") if isinstance(given, str) else given
    return tuple(name.strip() for name in listed if name.strip())


def _shape(shape: Sequence[int | None] | str) -> tuple[int | None, ...]:
    return parse_shape(shape if isinstance(shape, str) else ",".join(map(str, shape)))


def _arrays(
    inputs: Mapping[str, Any] | str | os.PathLike[str] | None,
) -> dict[str, np.ndarray] | None:
    if inputs is None:
        return None
    if isinstance(inputs, Mapping):
        return {
            name: np.asarray(value, object if isinstance(value, bytes) else None)
            for name, value in inputs.items()
        }
    if not isinstance(inputs, str | os.PathLike):
        raise InputError("The inputs need names. Give a dict of arrays, or an .npz file.")
    return read_arrays(inputs, "inputs")


def read_arrays(file: str | os.PathLike[str], kind: str) -> dict[str, np.ndarray]:
    next_step = "Save the feeds with numpy.savez(file, NAME=array), and text as dtype S or U."
    if not Path(file).is_file():
        raise InputError(f"The {kind} file {file} does not exist. {next_step}")
    if not zipfile.is_zipfile(file):
        raise InputError(f"{file} is not an .npz file, or is truncated. {next_step}")
    try:
        with np.load(file, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {file}: {error}. {next_step}") from error
