"""A measured profile: on the terminal, as JSON, and as a trace."""

import json
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from graphopt.measure.timing.profiling import KernelTime, Profile
from graphopt.report import cost, text
from graphopt.report.cost_data import device_json


def summary(profile: Profile) -> str:
    measured, predicted = profile.latency_seconds, profile.estimate.predicted_seconds
    return (
        f"Measured {text.duration(measured)} on the CPU ({profile.runtime}), predicted "
        f"{text.duration(predicted)} ({predicted / measured - 1:+.0%})."
    )


def profile_text(
    profile: Profile, top: int = 10, depth: int | None = None
) -> Iterator[RenderableType]:
    whole = sum(kernel.measured_seconds for kernel in profile.kernels)

    def row(kernel: KernelTime) -> list[str]:
        measured, predicted = kernel.measured_seconds, kernel.predicted_seconds
        return [
            kernel.name,
            str(kernel.runs),
            text.duration(measured),
            cost.share(measured, whole),
            text.duration(predicted),
            f"{kernel.flops / measured / 1e9:.1f}" if kernel.flops and measured else "",
        ]

    yield text.line(summary(profile), "bold")
    yield text.line(cost.heading(profile.estimate))
    tables = {
        "Kernel type": profile.by_type(),
        "Scope": profile.by_scope(depth),
        "Kernel": profile.kernels,
    }
    for title, kernels in tables.items():
        yield text.line("")
        headings = [title, "Runs", "Measured", "Share", "Predicted", "GFLOP/s"]
        yield text.table(headings, map(row, kernels[:top]))
    yield text.line(
        f"\nThe kernels add up to {text.duration(whole)}: some overlap, and the profiler slows all."
    )
    yield from map(text.warning, cost.warnings(profile.estimate))


def profile_json(profile: Profile, depth: int | None) -> dict[str, Any]:
    return {
        "measured_seconds": profile.latency_seconds,
        "predicted_seconds": profile.estimate.predicted_seconds,
        "runtime": profile.runtime,
        "on": "cpu",
        "calls": profile.calls,
        "shapes": profile.estimate.shapes,
        "device": device_json(profile.estimate.device),
        "warnings": cost.warnings(profile.estimate),
        "by_type": profile.by_type(),
        "by_scope": profile.by_scope(depth),
        "kernels": profile.kernels,
    }


def trace_text(profile: Profile) -> str:
    """In the Trace Event format, which Perfetto and Chrome read. Times are in microseconds."""
    threads = {name: n for n, name in enumerate(dict.fromkeys(e.thread for e in profile.events), 1)}
    names = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": name}}
        for name, number in threads.items()
    ]
    slices = [
        {
            "ph": "X",
            "name": event.op,
            "pid": 1,
            "tid": threads[event.thread],
            "ts": round(event.start_seconds * 1e6, 3),
            "dur": round(event.seconds * 1e6, 3),
            "args": {"node": event.name},
        }
        for event in profile.events
    ]
    return json.dumps({"displayTimeUnit": "ms", "traceEvents": [*names, *slices]})
