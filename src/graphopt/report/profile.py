"""A measured profile: on the terminal, as JSON, and as a trace."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from graphopt.measure.timing.profiling import KernelTime, Profile
from graphopt.report import cost, text
from graphopt.report.cost_data import device_json
from graphopt.targets.target import REGISTERED

_MOSTLY_SEEN = 0.7


def summary(profile: Profile) -> str:
    measured = f"Measured {text.duration(profile.latency_seconds)} on the CPU ({profile.runtime})"
    if profile.estimate is None:
        kinds, whole = profile.by_type(), _kernel_seconds(profile)
        if not whole:
            return f"{measured}."
        return (
            f"{measured}, {cost.share(kinds[0].measured_seconds, whole)} of it in {kinds[0].name}."
        )
    predicted = profile.estimate.predicted_seconds
    error = predicted / profile.latency_seconds - 1
    return f"{measured}, predicted {text.duration(predicted)} ({error:+.0%})."


def heading(profile: Profile) -> str:
    if profile.estimate is not None:
        return cost.heading(profile.estimate)
    return f"One call with {text.shapes(profile.shapes)}" if profile.shapes else "One call"


def warnings(profile: Profile) -> list[str]:
    return cost.warnings(profile.estimate) if profile.estimate else []


def profile_text(
    profile: Profile, top: int = 10, depth: int | None = None
) -> Iterator[RenderableType]:
    whole = _kernel_seconds(profile)
    columns = ["Runs", "Measured", "Share", *(["Predicted", "GFLOP/s"] if profile.estimate else [])]

    def row(kernel: KernelTime) -> list[str]:
        measured, predicted = kernel.measured_seconds, kernel.predicted_seconds
        return [
            kernel.name,
            str(kernel.runs),
            text.duration(measured),
            cost.share(measured, whole),
            text.duration(predicted),
            f"{kernel.flops / measured / 1e9:.1f}" if kernel.flops and measured else "",
        ][: 1 + len(columns)]

    yield text.line(summary(profile), "bold")
    yield text.line(heading(profile))
    tables = {
        "Kernel type": profile.by_type(),
        "Scope": profile.by_scope(depth),
        "Kernel": profile.kernels,
    }
    for title, kernels in tables.items():
        yield text.line("")
        yield text.table([title, *columns], map(row, kernels[:top]))
    if whole < _MOSTLY_SEEN * profile.latency_seconds:
        why = "the rest is the cost of the call, and of going from kernel to kernel"
    else:
        why = "some may overlap, and the profiler slows all"
    yield text.line(f"\nThe kernels add up to {text.duration(whole)}: {why}.")
    yield from map(text.line, profile.notes)
    yield from map(text.warning, warnings(profile))


def next_steps_text(profile: Profile, model: str) -> Iterator[RenderableType]:
    if profile.estimate is not None:
        yield from cost.forecast_text(profile.estimate, model)
    elif lines := advice_lines(profile, model):
        yield text.line("\nAdvice", "bold")
        yield from (text.line(f"  {line}") for line in lines)


def advice_lines(profile: Profile, model: str) -> list[str]:
    if profile.estimate is not None:
        return cost.advice_lines(profile.estimate, model)
    target = REGISTERED[profile.target or ""]
    lines = ["Passes work on SOURCE, the TensorFlow model that this file was made of."]
    if "optimize" in target.commands:
        lines.append(
            f"To time them in this runtime: graphopt optimize SOURCE --target {target.name}"
        )
    if target.quantiser is not None:
        lines.append(f"To try 8 bits: graphopt export SOURCE --to {target.name} --quantize dynamic")
    return [*lines, f"To see what the conversion gains: graphopt bench SOURCE {shlex.quote(model)}"]


def profile_json(profile: Profile, depth: int | None) -> dict[str, Any]:
    estimate = profile.estimate
    return {
        "measured_seconds": profile.latency_seconds,
        "predicted_seconds": estimate and estimate.predicted_seconds,
        "runtime": profile.runtime,
        "target": profile.target,
        "on": "cpu",
        "calls": profile.calls,
        "shapes": profile.shapes,
        "device": estimate and device_json(estimate.device),
        "warnings": warnings(profile),
        "notes": profile.notes,
        "advice": profile.advice,
        "untried": estimate.untried if estimate else [],
        "by_type": profile.by_type(),
        "by_scope": profile.by_scope(depth),
        "kernels": profile.kernels,
    }


def _kernel_seconds(profile: Profile) -> float:
    return sum(kernel.measured_seconds for kernel in profile.kernels)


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
