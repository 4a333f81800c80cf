"""The candidates that were measured on the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from graphopt.measure.quality.tally import Quality
from graphopt.measure.timing.paired import WORTHWHILE
from graphopt.porting.quantising import Quantization

Minimize: TypeAlias = Literal["latency", "size"]


@dataclass(frozen=True)
class Point:
    target: str
    changes: tuple[str, ...]
    """The passes that make it another model."""
    quantization: Quantization | None
    speed_up: float
    """Over the original: the product of the gains that led to it."""
    latency_seconds: float
    file_bytes: int
    quality: Quality | None = None
    """On the examples for selection. None for the exact result."""
    is_chosen: bool = False

    @property
    def drop(self) -> float:
        return self.quality.drop if self.quality else 0.0

    @property
    def form(self) -> str:
        scheme, kept = "float", 0
        if self.quantization is not None:
            scheme, kept = self.quantization.scheme, len(self.quantization.keep_float)
        return ", ".join([*self.changes, scheme, *([f"{kept} layer(s) in float"] if kept else [])])

    def cost(self, minimize: Minimize) -> float:
        return self.file_bytes if minimize == "size" else self.latency_seconds

    def beats(self, other: "Point", minimize: Minimize) -> bool:
        """Between two of about one size, the faster wins."""
        costs = [(p.cost(minimize), p.latency_seconds) for p in (self, other)]
        for own, others in zip(*costs, strict=True):
            if max(own, others) > WORTHWHILE * min(own, others):
                return bool(own < others)
        return False


def frontier_of(points: Sequence[Point]) -> list[Point]:
    """Those that no other matches in all of latency, size and drop. The fastest comes first."""

    def figures(point: Point) -> tuple[float, ...]:
        return point.latency_seconds, point.file_bytes, point.drop

    def dominates(first: Point, second: Point) -> bool:
        pairs = list(zip(figures(first), figures(second), strict=True))
        return all(a <= b for a, b in pairs) and any(a < b for a, b in pairs)

    kept = (p for p in points if p.is_chosen or not any(dominates(other, p) for other in points))
    return sorted(kept, key=figures)
