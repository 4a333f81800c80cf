"""A sweep's table."""

from collections.abc import Iterator

from rich.console import RenderableType

from graphopt.report import text
from graphopt.search.sweeping import Sweep, Variant

_HEADINGS = ["Variant", "Applied", "Parameters", "Latency", "Speed-up", "Drift"]
_DRIFT_INPUTS = {
    "heldout": "the held-out inputs",
    "inputs": "the given inputs, which flatter a pass that was fitted to them (see --heldout)",
    "generated": "generated inputs",
}


def fastest(result: Sweep) -> Variant | None:
    gains = [
        (v.speed_up.ratio, v)
        for v in result.variants
        if v.speed_up and v.speed_up.ratio > 1 and not v.speed_up.within_noise
    ]
    return max(gains, key=lambda gain: gain[0])[1] if gains else None


def sweep_text(result: Sweep) -> Iterator[RenderableType]:
    if (best := fastest(result)) is None:
        yield text.line("No variant is faster than the original beyond the noise.", "bold")
    else:
        drift = "" if best.drift is None else f", with a drift of {best.drift:.2g}"
        yield text.line(f"The fastest is {best.label}: {best.speed_up}{drift}.", "bold")
    yield text.table(_HEADINGS, map(_row, [result.original, *result.variants]))
    if result.timed_shapes:
        yield text.line(f"Timed {text.on(result.on)}, on {text.shapes(result.timed_shapes)}.")
    yield text.line(
        f"Drift is a share of the outputs' scale, on {_DRIFT_INPUTS[result.drift_inputs]}."
    )
    notes: dict[str, list[str]] = {}
    for variant in result.variants:
        remarks = [note for report in variant.passes for note in report.notes]
        for note in [*remarks, *(caveat.text for caveat in variant.caveats)]:
            notes.setdefault(note, []).append(variant.label)
    yield from (text.line(f"{', '.join(labels)}: {note}") for note, labels in notes.items())
    for variant in result.variants:
        if variant.failure is not None:
            yield text.line(f"{variant.label} failed its check. {variant.failure}", "red")


def _row(variant: Variant) -> list[str]:
    speed_up = variant.speed_up
    noise = " (noise)" if speed_up and speed_up.within_noise else ""
    return [
        variant.label or "original",
        str(sum(report.applied for report in variant.passes)) if variant.passes else "",
        f"{variant.parameters:,}",
        text.duration(variant.latency_seconds),
        "" if speed_up is None else f"{speed_up.ratio:.2f}x{noise}",
        "" if variant.drift is None else f"{variant.drift:.2g}",
    ]
