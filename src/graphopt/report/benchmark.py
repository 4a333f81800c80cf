"""A benchmark's outcome."""

from collections.abc import Iterator

from rich.console import RenderableType

from graphopt.measure.timing.bench import Benchmark, Timing
from graphopt.report import text


def benchmark_text(result: Benchmark) -> Iterator[RenderableType]:
    for index, part in enumerate(result.batches or [result]):
        if part.batch is not None:
            yield text.line(("\n" if index else "") + f"Batch {part.batch}", "bold")
        yield from _one_batch(part)


def _one_batch(result: Benchmark) -> Iterator[RenderableType]:
    first, *others = result.timings
    if not others:
        yield text.line(f"A call takes {text.duration(first.latency_seconds)}.", "bold")
    for timing in others:
        if timing.speed_up is not None:
            yield text.line(f"Speed-up of {timing.model}: {timing.speed_up}", "bold")
        if timing.calls_to_repay:
            yield text.line(f"  It repays its compile time after {timing.calls_to_repay} call(s).")
    headings = ["Model", "Load", "First call", "Compile", "New shape", "Latency", "Peak memory"]
    yield text.table(headings, map(_row, result.timings))
    on = {timing.on: timing.model for timing in result.timings}
    if len(on) > 1:
        yield text.warning(f"{on['gpu']} ran on the GPU, and {on['cpu']} on the CPU.")
    how = f"{' and '.join(map(text.on, on))} in {result.rounds} rounds"
    how += f", on {inputs_text(result.generated)}"
    yield text.line(f"Timed {how}: {text.shapes(result.shapes)}")


def inputs_text(are_generated: bool) -> str:
    return "generated inputs, with assumed shapes" if are_generated else "the given inputs"


def _row(timing: Timing) -> list[str]:
    first = timing.load_seconds, timing.first_call_seconds, timing.compile_seconds
    times = (*first, timing.new_shape_seconds, timing.latency_seconds)
    return [
        timing.model,
        *(text.duration(t) or "-" for t in times),
        text.size(timing.peak_memory_bytes),
    ]
