"""Estimates on the terminal."""

import math
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from rich.console import RenderableType

from graphopt.cost import Device, Estimate
from graphopt.cost.results import Group
from graphopt.report import text

Labelled: TypeAlias = Sequence[tuple[str, Estimate]]

_LISTED_NOTES = 6
_CHECKS = {
    "median_error": "Median error on test networks",
    "worst_error": "Worst error on test networks",
    "clock_spread": "Variation of the machine's speed",
    "other_load": "CPU used by other programs",
}


def amount(value: float) -> str:
    for unit, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(value) >= scale:
            return f"{value / scale:.2f} {unit}"
    return f"{value:.0f}"


def share(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else ""


TOTALS: dict[str, tuple[str, Callable[[float], str]]] = {
    "predicted_seconds": ("Predicted time", text.duration),
    "macs": ("Multiply-accumulates", amount),
    "flops": ("FLOPs", amount),
    "bytes": ("Memory traffic", text.size),
    "parameters": ("Parameters", amount),
    "parameter_bytes": ("Parameter memory", text.size),
    "peak_memory_bytes": ("Peak activation memory", text.size),
    "work_seconds": ("Total work", text.duration),
    "critical_path_seconds": ("Critical path", text.duration),
}


def prediction(estimate: Estimate) -> str:
    likely = estimate.range_seconds
    ends = " (likely {} to {})".format(*map(text.duration, likely)) if likely else ""
    return text.duration(estimate.predicted_seconds) + ends


def heading(estimate: Estimate) -> str:
    step = "A training step" if estimate.train else "One call"
    inputs = f" with {text.shapes(estimate.shapes)}" if estimate.shapes else ""
    device = estimate.device
    basis = "Grappler's model" if estimate.time_model == "grappler" else device.basis
    step += " in a Session" * estimate.in_session
    return f"{step}{inputs}, on {device.name} ({basis})"


def total_rows(estimates: Sequence[Estimate]) -> list[list[str]]:
    """With two estimates, each row ends in the change."""
    rows = []
    for key, (label, formatted) in TOTALS.items():
        values = [getattr(estimate, key) for estimate in estimates]
        change = [f"{values[1] / values[0] - 1:+.1%}" if values[0] else ""] if values[1:] else []
        rows.append([label, *map(formatted, values), *change])
    if estimates[0].largest_batch is not None:
        sizes = [str(estimate.largest_batch) for estimate in estimates]
        rows.append(["Largest batch that fits", *sizes, *[""] * (len(estimates) - 1)])
    return rows


def notes(estimate: Estimate) -> list[str]:
    gain = estimate.predicted_seconds / (estimate.critical_path_seconds or math.inf)
    verdict = "cannot help" if gain < 1.1 else f"can gain at most {gain:.1f}x, given idle cores"
    assumed = [f"Assumption: {assumption}" for assumption in estimate.assumptions]
    if len(assumed) > _LISTED_NOTES:
        assumed[_LISTED_NOTES:] = [f"... and {len(assumed) - _LISTED_NOTES} more, in --json."]
    return [f"Running more branches side by side {verdict}.", *assumed]


def warnings(estimate: Estimate) -> list[str]:
    caveat = estimate.device.caveat if estimate.time_model == "roofline" else None
    by_reason: dict[str, Counter[str]] = {}
    for gap in estimate.uncounted:
        by_reason.setdefault(gap.reason, Counter())[gap.op] += 1
    gaps = [
        f"Not counted: {', '.join(f'{op} ({n})' for op, n in ops.most_common())}. {reason}"
        for reason, ops in by_reason.items()
    ]
    return [*estimate.caveats, *gaps, *([caveat] if caveat else [])]


def advice_lines(estimate: Estimate, model: str) -> list[str]:
    passes = [advice for advice in estimate.advice if advice.kind == "pass"]
    lines = [
        f"{'--pass ' * (a.kind == 'pass')}{a.action} ({a.detail}): {a.predicted_speed_up:.2f}x"
        for a in estimate.advice
    ]
    if passes:
        command = ["graphopt", "rewrite", model, *(f"--pass={a.action}" for a in passes)]
        lines.insert(len(passes), f"Each pass counts after those above it: {shlex.join(command)}")
    elif estimate.advice:
        lines.insert(0, "No pass that was tried promises a clear gain.")
    if estimate.untried:
        lines.append(f"There was no time to try {len(estimate.untried)} less promising passes.")
    return lines


def estimate_text(
    estimate: Estimate, top: int = 10, depth: int | None = None
) -> Iterator[RenderableType]:
    kinds = estimate.by_type()
    whole = sum(group.predicted_seconds for group in kinds)
    largest = (
        f", {share(kinds[0].predicted_seconds, whole)} of it in {kinds[0].name}" if whole else ""
    )
    yield text.line(f"Predicted {prediction(estimate)}{largest}.", "bold")
    yield text.line(heading(estimate))
    yield text.table(["Total", ""], total_rows([estimate]))
    for title, groups in (("Op type", estimate.by_type()), ("Scope", estimate.by_scope(depth))):
        whole = sum(group.predicted_seconds for group in groups)
        rows = [
            [
                group.name,
                str(group.count),
                text.duration(group.predicted_seconds),
                share(group.predicted_seconds, whole),
                amount(group.flops),
                text.size(group.bytes),
                group.bound,
            ]
            for group in groups[:top]
        ]
        yield text.line("")
        yield text.table([title, "Ops", "Time", "Share", "FLOPs", "Traffic", "Bound by"], rows)
    yield text.line("")
    yield from map(text.line, notes(estimate))
    yield from map(text.warning, warnings(estimate))


def changes(first: Sequence[Group], second: Sequence[Group]) -> list[tuple[str, float, float]]:
    """Each group's name and its two times, the largest change first."""
    before, after = ({g.name: g.predicted_seconds for g in groups} for groups in (first, second))
    pairs = [(name, before.get(name, 0.0), after.get(name, 0.0)) for name in {**before, **after}]
    return sorted(pairs, key=lambda pair: -abs(pair[2] - pair[1]))


def difference_text(labelled: Labelled, top: int, depth: int | None) -> Iterator[RenderableType]:
    (first_label, first), (second_label, second) = labelled
    times = map(prediction, (first, second))
    yield text.line("Predicted {} for A, and {} for B.".format(*times), "bold")
    yield text.line(heading(first))
    yield text.line(f"A: {first_label}\nB: {second_label}")
    if first.shapes != second.shapes:
        yield text.warning(f"B takes other inputs: {text.shapes(second.shapes)}.")
    yield text.table(["Total", "A", "B", "Difference"], total_rows([first, second]))
    for title, grouped in (("Op type", Estimate.by_type), ("Scope", lambda e: e.by_scope(depth))):
        rows = [
            [name, *map(text.duration, (a, b)), "+-"[b < a] + text.duration(abs(b - a))]
            for name, a, b in changes(grouped(first), grouped(second))[:top]
        ]
        yield text.line("")
        yield text.table([title, "A", "B", "Difference"], rows)
    yield text.line("")
    yield from map(text.line, dict.fromkeys([*notes(first)[1:], *notes(second)[1:]]))
    yield from map(text.warning, dict.fromkeys([*warnings(first), *warnings(second)]))


def forecast_text(estimate: Estimate, model: str) -> Iterator[RenderableType]:
    if lines := advice_lines(estimate, model):
        yield text.line("\nAdvice, with predicted speed-ups (`graphopt optimize` measures)", "bold")
        yield from (text.line(f"  {line}") for line in lines)


def device_text(device: Device) -> Iterator[RenderableType]:
    rows = [["Peak in float32", f"{device.peak_flops / 1e9:.0f} GFLOP/s"]]
    rows += [
        [f"Reading {text.size(size)}", f"{rate / 1e9:.0f} GB/s"] for size, rate in device.bandwidths
    ]
    rows += [
        ["Dispatching a kernel", text.duration(device.dispatch_seconds)],
        ["Launching an XLA cluster", text.duration(device.xla_launch_seconds)],
        ["Calling a model", text.duration(device.call_seconds)],
        ["Passing an input or output", text.duration(device.tensor_seconds)],
    ]
    rows += [[_CHECKS[key], f"{value:.0%}"] for key, value in device.check.items()]
    yield text.line(", ".join(f"{key}: {value}" for key, value in device.machine.items()), "bold")
    yield text.table(["Measured", ""], rows)
