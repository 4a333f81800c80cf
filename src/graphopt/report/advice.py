"""The table and the words of `advise`."""

from collections.abc import Iterator

from rich.console import RenderableType

from graphopt.report import text
from graphopt.search.advice.results import PLAIN, Advice, Setup

_HEADINGS = ["Setup", "Step", "Speed-up", "Compile", "Recompilations", "Peak memory", "Break-even"]


def advice_text(advice: Advice) -> Iterator[RenderableType]:
    what = "Forward and backward pass" if advice.train else "Forward pass"
    count = len(advice.shapes)
    shapes = f"{count} shapes, such as " if count > 1 else ""
    yield text.line(advice.reasons[0], "bold")
    yield text.line(
        f"{what} {text.on(advice.on)}, with {shapes}{text.shapes(advice.shapes[0]) or 'no inputs'}"
    )
    headings = [*_HEADINGS, *([f"{advice.calls:,} calls"] if advice.calls else [])]
    yield text.table(headings, [_row(setup, count) for setup in advice.setups])
    if any(s.measurement and s.measurement.shapes_run < count for s in advice.setups):
        yield text.line("~ is scaled up from the shapes that were run.", "dim")
    for setup in advice.setups:
        if setup.problem and not any(setup.problem in reason for reason in advice.reasons):
            yield text.line(f"{setup.name}: {setup.problem}.", "dim")
    yield from (text.line(f"- {reason}") for reason in advice.reasons[1:])


def _row(setup: Setup, shape_count: int) -> list[str]:
    found, calls = setup.measurement, setup.break_even_calls
    if found is None:
        return [setup.name, "not measured"]
    about = "~" if found.shapes_run < shape_count else ""
    return [
        setup.name,
        text.duration(found.step_seconds),
        f"{found.speed_up.ratio:.2f}x",
        about + text.duration(found.compile_seconds),
        f"{about}{found.recompilations}",
        text.size(found.peak_memory_bytes),
        "" if setup.name == PLAIN else "never" if calls is None else f"{calls:,} calls",
        *([] if setup.total_seconds is None else [text.duration(setup.total_seconds)]),
    ]
