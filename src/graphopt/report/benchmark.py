"""A benchmark's outcome."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from graphopt.measure.timing.bench import Benchmark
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
    yield text.table(
        ["Model", "Load", "First call", "Compile", "New shape", "Latency", "Peak memory"],
        [
            [
                timing.model,
                text.duration(timing.load_seconds),
                text.duration(timing.first_call_seconds),
                text.duration(timing.compile_seconds),
                "-"
                if timing.new_shape_seconds is None
                else text.duration(timing.new_shape_seconds),
                text.duration(timing.latency_seconds),
                text.size(timing.peak_memory_bytes),
            ]
            for timing in result.timings
        ],
    )
    for timing in result.timings:
        if timing.speed_up is not None:
            yield text.line(f"Speed-up of {timing.model}: {describe(timing.speed_up)}", "bold")
        if timing.calls_to_repay:
            yield text.line(f"  It repays its compile time after {timing.calls_to_repay} call(s).")


def describe(speed_up: SpeedUp) -> str:
    spread = "95% interval" if speed_up.rounds >= ROUNDS_FOR_INTERVAL else "too few rounds; range"
    figures = f"{speed_up.ratio:.2f}x ({spread} {speed_up.low:.2f} to {speed_up.high:.2f})"
    if speed_up.within_noise:
        return f"{figures}, within the noise"
    return f"{figures}, {'faster' if speed_up.ratio > 1 else 'slower'}"


def benchmark_json(result: Benchmark) -> dict[str, Any]:
    timings = [
        {**dataclasses.asdict(timing), "speed_up": speed_up_json(timing.speed_up)}
        for timing in result.timings
    ]
    batches = [benchmark_json(part) for part in result.batches]
    for part in batches:
        del part["batches"]
    return {**dataclasses.asdict(result), "timings": timings, "batches": batches}


def speed_up_json(speed_up: SpeedUp | None) -> dict[str, Any] | None:
    if speed_up is None:
        return None
    return {**dataclasses.asdict(speed_up), "within_noise": speed_up.within_noise}
