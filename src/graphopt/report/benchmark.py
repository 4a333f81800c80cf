"""A benchmark's outcome."""

from collections.abc import Iterator

from rich.console import RenderableType

from graphopt.measure.timing.bench import Benchmark, Timing
from graphopt.measure.timing.paired import ROUNDS_FOR_INTERVAL, SpeedUp
from graphopt.report import text


def benchmark_text(result: Benchmark) -> Iterator[RenderableType]:
    for index, part in enumerate(result.batches or [result]):
        if part.batch is not None:
            yield text.line(("\n" if index else "") + f"Batch {part.batch}", "bold")
        yield from _one_batch(part)


def _one_batch(result: Benchmark) -> Iterator[RenderableType]:
    source = "generated inputs, with assumed shapes" if result.generated else "the given inputs"
    yield text.line(f"Timed in {result.rounds} rounds on {source}: {text.shapes(result.shapes)}")
    headings = ["Model", "Load", "First call", "Compile", "New shape", "Latency", "Peak memory"]
    yield text.table(headings, map(_row, result.timings))
    for timing in result.timings:
        if timing.speed_up is not None:
            yield text.line(f"Speed-up of {timing.model}: {describe(timing.speed_up)}", "bold")
        if timing.calls_to_repay:
            yield text.line(f"  It repays its compile time after {timing.calls_to_repay} call(s).")


def _row(timing: Timing) -> list[str]:
    first = timing.load_seconds, timing.first_call_seconds, timing.compile_seconds
    times = (*first, timing.new_shape_seconds, timing.latency_seconds)
    return [
        timing.model,
        *(text.duration(t) or "-" for t in times),
        text.size(timing.peak_memory_bytes),
    ]


def describe(speed_up: SpeedUp) -> str:
    spread = "95% interval" if speed_up.rounds >= ROUNDS_FOR_INTERVAL else "too few rounds; range"
    figures = f"{speed_up.ratio:.2f}x ({spread} {speed_up.low:.2f} to {speed_up.high:.2f})"
    if speed_up.within_noise:
        return f"{figures}, within the noise"
    return f"{figures}, {'faster' if speed_up.ratio > 1 else 'slower'}"
