"""The inputs that an exporter returns with its model."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from benchmarks.zoo.catalog import BATCHES

ROWS = max(BATCHES)

Feeds = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Samples:
    """`feeds` has ROWS rows, and smaller batches are its first rows. `extra` is saved whole."""

    feeds: Feeds
    extra: dict[str, Feeds] = field(default_factory=dict)
