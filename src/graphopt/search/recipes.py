"""A search's outcome as a file that can be replayed on a retrained model."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphopt.documents import read_document
from graphopt.errors import InputError
from graphopt.formats import atomic
from graphopt.rewriting.options import PassSpec
from graphopt.targets import all_targets
from graphopt.targets.tensorflow import TENSORFLOW

_FORMAT = "graphopt-recipe"
VERSION = 1
_NEXT_STEP = "Give a file that `graphopt optimize` wrote."


@dataclass(frozen=True)
class Recipe:
    """Passes in order, and the runtime that they were chosen for."""

    passes: tuple[PassSpec, ...]
    target: str = TENSORFLOW.name
    tolerance: float | None = None
    """The error that its approximate passes were allowed."""
    measured: Mapping[str, Any] = field(default_factory=dict)
    """Where it was found and what it gained there. Replaying ignores this."""

    def to_json(self) -> dict[str, Any]:
        return {
            "format": _FORMAT,
            "version": VERSION,
            "target": self.target,
            "passes": [{"name": p.name, "options": dict(p.options)} for p in self.passes],
            "tolerance": self.tolerance,
            "measured": dict(self.measured),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        atomic.write_text(Path(path), json.dumps(self.to_json(), indent=2) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Recipe":
        document = read_document(Path(path), "recipe", _FORMAT, VERSION, _NEXT_STEP)
        passes, tolerance = document.get("passes"), document.get("tolerance")
        target, measured = document.get("target", cls.target), document.get("measured", {})
        checks = {
            "passes": isinstance(passes, list) and all(map(_is_pass, passes)),
            "tolerance": tolerance is None or (type(tolerance) in (int, float) and tolerance >= 0),
            "target": target in [each.name for each in all_targets("optimize")],
            "measured": isinstance(measured, dict),
        }
        for key, is_valid in checks.items():
            if not is_valid:
                raise InputError(f'The recipe {path} has an invalid "{key}" entry. Repair it.')
        specs = (PassSpec(entry["name"], entry.get("options", {})) for entry in passes or ())
        return cls(tuple(specs), target, tolerance, measured)


def _is_pass(entry: object) -> bool:
    return (
        isinstance(entry, dict)
        and isinstance(entry.get("name"), str)
        and isinstance(entry.get("options", {}), dict)
        and entry.keys() <= {"name", "options"}
    )
