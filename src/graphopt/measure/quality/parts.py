"""Calls in a scratch file, so that a stream can be divided and read again in constant memory."""

import pickle
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphopt.errors import InputError
from graphopt.ir import Signature
from graphopt.measure.quality.examples import Call
from graphopt.measure.timing.workload import batched_inputs
from graphopt.targets.runner import Arrays, shapes_of

_CALIBRATION_SHARE, _CALIBRATION_EXAMPLES = 0.2, 128


@dataclass(frozen=True)
class Part:
    """It can be sent to a worker."""

    file: Path
    places: np.ndarray
    """For each call: where it starts, and how many examples it has."""

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, calls: slice) -> "Part":
        return replace(self, places=self.places[calls])

    def __iter__(self) -> Iterator[Call]:
        return (read_at(self.file, start) for start, _ in self.places)

    @property
    def examples(self) -> int:
        return int(self.places[:, 1].sum())

    def first(self, examples: int) -> "Part":
        """The fewest calls that have that many, or all."""
        return self[: int(np.searchsorted(self.places[:, 1].cumsum(), examples)) + 1]

    def as_one_call(self, signature: Signature) -> Arrays:
        """Those of the first call's shapes, if the batch size is free."""
        calls = [call.feeds for call in (self if batched_inputs(signature) else self[:1])]
        alike = [c for c in calls if shapes_of(c) == shapes_of(calls[0])]
        return {
            key: np.concatenate([each[key] for each in alike]) if array.ndim else array
            for key, array in calls[0].items()
        }


@dataclass(frozen=True)
class FeedsOf:
    """A part, as a quantiser reads it."""

    part: Part

    def __len__(self) -> int:
        return len(self.part)

    def __iter__(self) -> Iterator[Arrays]:
        return (call.feeds for call in self.part)


class Parts(NamedTuple):
    calibration: Part
    selection: Part
    report: Part


def spooled(calls: Iterable[Call], folder: Path) -> Part:
    file, places, room = folder / "examples", [], shutil.disk_usage(folder).free // 2
    for call in calls:
        places.append((append(file, call), call.size))
        if places[-1][0] > room:
            raise InputError(
                f"The data fills half of the free space in {folder.parent}. Give fewer examples, "
                "or set TMPDIR."
            )
    return Part(file, np.array(places))


def divided(whole: Part, selects: bool) -> Parts:
    """In a seeded random order, since data is often sorted by class."""
    if len(whole) < (needed := 2 + selects):
        raise InputError(
            f"The data has {whole.examples} example(s), in {len(whole)} call(s), and is needed in "
            f"{needed} separate parts. Give more; a few hundred can show a limit of 0.01."
        )
    wanted = min(round(_CALIBRATION_SHARE * whole.examples), _CALIBRATION_EXAMPLES)
    whole = replace(whole, places=np.random.default_rng(0).permutation(whole.places))
    calibration = whole[: 1 - needed].first(wanted)
    rest = whole[len(calibration) :]
    middle = len(rest) // 2 if selects else 0
    return Parts(calibration, rest[:middle], rest[middle:])


def append(file: Path, item: object) -> int:
    with file.open("ab") as stream:
        start = stream.tell()
        pickle.dump(item, stream, pickle.HIGHEST_PROTOCOL)
    return start


def read_at(file: Path, start: int) -> Any:
    with file.open("rb") as stream:
        stream.seek(start)
        return pickle.load(stream)
