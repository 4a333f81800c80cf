"""A search's outcome as a file that can be replayed on a retrained model."""

import difflib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, get_args

from graphopt.documents import read_document
from graphopt.errors import InputError
from graphopt.formats import atomic
from graphopt.porting.quantising import Quantization
from graphopt.rewriting.options import PassSpec
from graphopt.targets import all_targets
from graphopt.targets.quantising import Scheme
from graphopt.targets.tensorflow import TENSORFLOW

_FORMAT = "graphopt-recipe"
VERSION = 2
"""The newest. A recipe without a quantisation stays at 1, which earlier releases read."""
_KEYS = ("passes", "target", "tolerance", "measured", "quantization")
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
    quantization: Quantization | None = None

    def to_json(self) -> dict[str, Any]:
        more = {} if self.quantization is None else {"quantization": asdict(self.quantization)}
        return {
            "format": _FORMAT,
            "version": VERSION if more else 1,
            "target": self.target,
            "passes": [{"name": p.name, "options": dict(p.options)} for p in self.passes],
            "tolerance": self.tolerance,
            "measured": dict(self.measured),
            **more,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        atomic.write_text(Path(path), json.dumps(self.to_json(), indent=2) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Recipe":
        document = read_document(Path(path), "recipe", _FORMAT, VERSION, _NEXT_STEP)
        for key in sorted(document.keys() - _KEYS):
            meant = "".join(
                f' Is it "{each}"?' for each in difflib.get_close_matches(key, _KEYS, 1)
            )
            raise InputError(
                f'The recipe {path} has the unknown entry "{key}".{meant} Repair or remove it.'
            )
        passes, tolerance = document.get("passes"), document.get("tolerance")
        target, measured = document.get("target", cls.target), document.get("measured", {})
        checks = {
            "passes": isinstance(passes, list) and all(map(_is_pass, passes)),
            "tolerance": tolerance is None or (type(tolerance) in (int, float) and tolerance >= 0),
            "target": target in [each.name for each in all_targets("optimize")],
            "measured": isinstance(measured, dict),
            "quantization": (given := document.get("quantization")) is None
            or _is_quantization(given),
        }
        for key, is_valid in checks.items():
            if not is_valid:
                raise InputError(f'The recipe {path} has an invalid "{key}" entry. Repair it.')
        specs = (PassSpec(entry["name"], entry.get("options", {})) for entry in passes or ())
        layers = {"keep_float": tuple((given or {}).get("keep_float", ()))}
        quantization = Quantization(**given | layers) if given else None
        return cls(tuple(specs), target, tolerance, measured, quantization)


def _is_pass(entry: object) -> bool:
    return (
        isinstance(entry, dict)
        and isinstance(entry.get("name"), str)
        and isinstance(entry.get("options", {}), dict)
        and entry.keys() <= {"name", "options"}
    )


def _is_quantization(entry: object) -> bool:
    kinds = {"scheme": str, "keep_float": list, "integer_only": bool, "route": str}
    return (
        isinstance(entry, dict)
        and all(type(value) is kinds.get(key) for key, value in entry.items())
        and entry.get("scheme") in get_args(Scheme)
        and all(isinstance(name, str) for name in entry.get("keep_float", ()))
    )
