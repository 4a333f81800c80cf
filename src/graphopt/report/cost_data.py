"""Estimates as JSON and CSV."""

import csv
import io
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from graphopt.cost import Device, Estimate, OpCost
from graphopt.ir.types import format_shape
from graphopt.report import text
from graphopt.report.cost import TOTALS, Labelled, warnings
from graphopt.report.json_values import fields_of


def device_json(device: Device) -> dict[str, Any]:
    return {
        "name": device.name,
        "basis": device.basis,
        "peak_flops": device.peak_flops,
        "memory_bandwidth": device.bandwidths[-1][1],
        "machine": device.machine,
        "check": device.check or None,
    }


def estimate_json(estimate: Estimate, depth: int | None = None) -> dict[str, Any]:
    groups = {"by_type": estimate.by_type(), "by_scope": estimate.by_scope(depth)}
    about = {"device": device_json(estimate.device), "warnings": warnings(estimate)}
    return fields_of(estimate) | about | groups


def costs_json(estimates: Sequence[Estimate], depth: int | None) -> dict[str, Any]:
    """The first model's figures stand at the top, with or without a second."""
    first, *others = estimates
    document = estimate_json(first, depth)
    for other in others:
        document["other"] = estimate_json(other, depth)
        document["difference"] = {key: getattr(other, key) - getattr(first, key) for key in TOTALS}
    return document


def ops_csv(labelled: Labelled) -> str:
    """With two models, a first column says whose op it is."""
    is_pair = len(labelled) > 1
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(["model"] * is_pair + [field.name for field in fields(OpCost)])
    for label, estimate in labelled:
        for op in estimate.ops:
            cells = {**vars(op), "shape": format_shape(op.shape)}.values()
            writer.writerow(map(_cell, [*[label] * is_pair, *cells]))
    return output.getvalue().removesuffix("\n")


def _cell(value: object) -> object:
    """A spreadsheet would run a name that looks like a formula."""
    if not isinstance(value, str):
        return value
    printable = text.line(value).plain
    return f"'{printable}" if printable.startswith(("=", "+", "-", "@")) else printable
