"""Building blocks of terminal output. Users' text never passes through rich's markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from graphopt.display import printable
from graphopt.ir.types import format_shapes

shapes = format_shapes


def line(text: str, style: str = "") -> Text:
    """Control characters are spelled out, so that a node's name cannot steer the terminal."""
    return Text("\n".join(map(printable, text.split("\n"))), style=style)


def warning(text: str) -> Text:
    return line(f"Warning: {text}", "yellow")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> Table:
    """The first `left` columns hold text, and the others numbers."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        result.add_column(
            line(heading), justify="left" if index < left else "right", overflow="fold"
        )
    for row in rows:
        result.add_row(*map(line, row))
    return result


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds >= 1:
        return f"{seconds:.2f} s" if seconds < 100 else f"{seconds:.0f} s"
    value, unit = (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "us")
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if abs(count) < 1024:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.2f} GiB"


def on(device: str) -> str:
    return f"on the {device.upper()}"


def size_change(before: int | None, after: int | None) -> list[Text]:
    if not before or not after:
        return []
    return [line(f"Size: {size(before)} before, {size(after)} after ({after / before:.0%}).")]
