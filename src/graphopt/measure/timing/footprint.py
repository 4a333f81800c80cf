"""What a model costs besides its steady call."""

import os
import statistics
from dataclasses import astuple, dataclass
from pathlib import Path

from graphopt.limits import MIB


@dataclass(frozen=True)
class Footprint:
    load_seconds: float
    first_call_seconds: float
    file_bytes: int
    memory_bytes: int
    """What its process grew by, from before loading until after the first calls."""

    def heavier_than(self, other: "Footprint") -> float:
        """The geometric mean of the four ratios."""
        parts = zip(astuple(self), astuple(other), astuple(_UNNOTICED), strict=True)
        return statistics.geometric_mean((a + floor) / (b + floor) for a, b, floor in parts)


# Added to both sides of a ratio, so that differences which nobody would notice weigh little.
_UNNOTICED = Footprint(0.5, 0.5, 10 * MIB, 500 * MIB)


def bytes_at(path: Path) -> int:
    """Of a file, or of all in a folder. A draft's folder links to the original's files."""
    below = [Path(top, name) for top, _, names in os.walk(path, followlinks=True) for name in names]
    return sum(file.stat().st_size for file in [path, *below] if file.is_file())
