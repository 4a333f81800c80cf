"""A sweep's table."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from graphopt.report import text
from graphopt.report.benchmark import speed_up_json
from graphopt.report.passes import caveats_json, pass_json
from graphopt.search.sweeping import Sweep, Variant

_HEADINGS = ["Variant", "Applied", "Parameters", "Latency", "Speed-up", "Drift"]
_DRIFT_INPUTS = {
    "heldout": "the held-out inputs",
    "inputs": "the given inputs, which flatter a pass that was fitted to them (see --heldout)",
    "generated": "generated inputs",
}


def sweep_text(result: Sweep) -> Iterator[RenderableType]:
    yield text.table(_HEADINGS, map(_row, [result.original, *result.variants]))
    if result.timed_shapes:
        yield text.line(f"Timed on {text.shapes(result.timed_shapes)}.")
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
    latency, speed_up = variant.latency_seconds, variant.speed_up
    noise = " (noise)" if speed_up and speed_up.within_noise else ""
    return [
        variant.label or "original",
        str(sum(report.applied for report in variant.passes)) if variant.passes else "",
        f"{variant.parameters:,}",
        "" if latency is None else text.duration(latency),
        "" if speed_up is None else f"{speed_up.ratio:.2f}x{noise}",
        "" if variant.drift is None else f"{variant.drift:.2g}",
    ]


def sweep_json(result: Sweep) -> dict[str, Any]:
    return {
        "ok": result.ok,
        "timed_shapes": result.timed_shapes,
        "drift_inputs": result.drift_inputs,
        "original": _variant_json(result.original),
        "variants": [_variant_json(variant) for variant in result.variants],
    }


def _variant_json(variant: Variant) -> dict[str, Any]:
    return {
        **{field.name: getattr(variant, field.name) for field in dataclasses.fields(variant)},
        "passes": [pass_json(report) for report in variant.passes],
        "speed_up": speed_up_json(variant.speed_up),
        "caveats": caveats_json(variant.caveats),
    }
