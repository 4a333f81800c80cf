"""What a result trades for its speed and size."""

from collections.abc import Iterator

from rich.console import RenderableType

from graphopt.porting.quantising import Quantization
from graphopt.report import text
from graphopt.search.lossy.frontier import Point

HEADINGS = ["Candidate", "Latency", "Speed-up", "Size", "Drop", "95%"]
CAPTION = "No other candidate matches these in all of latency, size and drop:"


def frontier_row(point: Point) -> list[str]:
    quality, mark = point.quality, " (chosen)" if point.is_chosen else ""
    mark = mark if quality is None or quality.within_limit else " (over the limit)"
    return [
        f"{point.target}: {point.form}{mark}",
        text.duration(point.latency_seconds),
        f"{point.speed_up:.2f}x",
        text.size(point.file_bytes),
        f"{point.drop:.2g}" if quality else "exact",
        f"{quality.low:.2g} to {quality.high:.2g}" if quality else "",
    ]


def frontier_text(points: list[Point]) -> Iterator[RenderableType]:
    if points:
        yield text.line(CAPTION)
        yield text.table(HEADINGS, map(frontier_row, points))


def quantization_text(quantization: Quantization | None) -> Iterator[RenderableType]:
    if quantization is not None:
        kept = ", ".join(quantization.keep_float)
        yield text.line(f"Quantised as {quantization.scheme}." + (kept and f" In float: {kept}"))
