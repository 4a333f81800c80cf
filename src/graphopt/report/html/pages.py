"""What each page shows."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, get_args

import jinja2

from graphopt.api.optimizing import OptimizeResult
from graphopt.cost import OpCost
from graphopt.cost.results import seconds_by_bound
from graphopt.cost.roofline import Bound
from graphopt.cost.scopes import scope_of
from graphopt.grouping import grouped
from graphopt.ir.types import format_shape
from graphopt.measure.timing.profiling import Profile
from graphopt.report import cost, frontier, text
from graphopt.report import profile as profile_report
from graphopt.report.html import charts
from graphopt.report.optimization import TRIAL_HEADINGS, trial_row
from graphopt.rewriting.results import PassReport

_BARS = 18
_SHOWN_ROWS, _MAX_ROWS = 1000, 50_000
_MAX_PICTURES_PER_PASS = 12
_FOLDER = Path(__file__).parent
_ADVICE = "Advice, with predicted speed-ups"
_ROOFLINE = (
    "Each dot is a kernel, and its area shows its time. Point at one for its name. The lines are "
    "the device's limits."
)
_MEMORY = (
    "The inputs and activations that are predicted to be alive at each op, without the parameters. "
    "Point at a column for its op."
)


class Cell(NamedTuple):
    shown: str
    order: float | None = None
    """What a column of numbers sorts by."""


@dataclass
class Section:
    title: str
    lines: Sequence[str] = ()
    figures: list[list[tuple[str, str]]] = field(default_factory=list)
    """Rows of captions and SVG."""
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[Cell]] = ()
    is_sortable: bool = False


def cost_page(labelled: cost.Labelled, depth: int | None = None) -> str:
    label, last = labelled[-1]
    sections = _estimate_sections(labelled, depth)
    if advice := cost.advice_lines(last, label):
        sections.insert(1, Section(_ADVICE, advice))
    title = "Cost of " + " and ".join(label for label, _ in labelled)
    predictions = ", then ".join(cost.prediction(estimate) for _, estimate in labelled)
    lead = f"{cost.heading(last)}. Predicted {predictions}."
    return _page(title, lead, cost.warnings(last), sections)


def profile_page(label: str, profile: Profile, depth: int | None = None) -> str:
    estimate, sections = profile.estimate, []
    series = ("measured", "predicted") if estimate else ("measured",)
    for title, groups in (("scope", profile.by_scope(depth)), ("kernel type", profile.by_type())):
        times = [(g.name, g.measured_seconds, g.predicted_seconds or 0) for g in groups]
        sections.append(_bars(title, times, series))
    if estimate is not None:
        dots = [
            charts.Dot(k.flops, k.bytes, k.measured_seconds, "measured", k.name, k.op)
            for k in profile.kernels
        ]
        chart = charts.roofline(dots, estimate.device)
        sections += [Section("Roofline", [_ROOFLINE], [[("", chart)]]), _memory([("", estimate)])]
    headings = ["Name", "Kernel", "Runs", "Measured"]
    headings += ["Predicted", "FLOPs", "Traffic"] if estimate else []
    rows = [
        [
            Cell(kernel.name),
            Cell(kernel.op),
            _number(kernel.runs, str),
            _number(kernel.measured_seconds, text.duration),
            _number(kernel.predicted_seconds, text.duration),
            _number(kernel.flops, cost.amount),
            _number(kernel.bytes, text.size),
        ][: len(headings)]
        for kernel in profile.kernels
    ]
    sections.append(_table("Kernels", headings, rows))
    if advice := profile_report.advice_lines(profile, label):
        sections.append(Section(_ADVICE if estimate else "Advice", advice))
    lead = [f"{profile_report.heading(profile)}.", profile_report.summary(profile), *profile.notes]
    return _page(f"Profile of {label}", " ".join(lead), profile_report.warnings(profile), sections)


def rewrite_page(
    label: str, lead: str, reports: Sequence[PassReport], estimates: cost.Labelled
) -> str:
    """`estimates` has the original and the result, or fewer where they could not be made."""
    sections = [_pass_section(report) for report in reports]
    if estimates:
        totals, *details = _estimate_sections(estimates, None)
        sections = [totals, *sections, *details]
    warnings = cost.warnings(estimates[-1][1]) if estimates else []
    return _page(f"Rewrite of {label}", lead, warnings, sections)


def optimization_page(label: str, result: OptimizeResult) -> str:
    quality, points = result.verification.quality, result.frontier
    lead = f"{result.recipe.target}: a speed-up of {result.speed_up}."
    lead += f" TensorFlow ran {text.on(result.on)}."
    sections = [
        Section(
            "Changes tried", headings=TRIAL_HEADINGS, rows=_cells(map(trial_row, result.trials), 2)
        )
    ]
    if quality is not None and points:
        lead += f" The metric {quality}."
        lead += "" if quality.is_decided else " That is too few examples to show the limit."
        chart, rows = (
            charts.frontier(points, quality),
            _cells(map(frontier.frontier_row, points), 1),
        )
        sections.insert(
            0, Section("Frontier", [frontier.CAPTION], [[("", chart)]], frontier.HEADINGS, rows)
        )
    return _page(f"Optimisation of {label}", lead, result.warnings, sections)


def _cells(rows: Iterable[Sequence[str]], left: int) -> list[list[Cell]]:
    """The first `left` columns hold text."""
    return [[Cell(v, None if i < left else 0) for i, v in enumerate(row)] for row in rows]


def _pass_section(report: PassReport) -> Section:
    reasons = dict.fromkeys(f"Declined: {site.detail}" for site in report.declined_sites)
    lines = [f"{report.applied} applied, {report.declined} declined.", *report.notes, *reasons]
    figures = [
        [
            (
                f"{side.title()}: {sketch.site.detail} at {sketch.site.node}",
                charts.dataflow(nodes, side),
            )
            for side, nodes in (("before", sketch.before), ("after", sketch.after))
        ]
        for sketch in list(report.sketches.values())[:_MAX_PICTURES_PER_PASS]
    ]
    drawn = {sketch.site.detail for sketch in report.sketches.values()}
    others = {site.detail: site for site in report.applied_sites if site.detail not in drawn}
    lines += [f"Also: {detail}, as at {site.node}" for detail, site in list(others.items())[:_BARS]]
    return Section(f"Pass {report.name}", lines, figures)


def _estimate_sections(labelled: cost.Labelled, depth: int | None) -> list[Section]:
    estimates = [estimate for _, estimate in labelled]
    last, labels = estimates[-1], [label for label, _ in labelled]
    totals = Section(
        "Totals",
        cost.notes(last),
        headings=["", *labels, "Difference"] if labels[1:] else ["", ""],
        rows=[[Cell(row[0]), *(Cell(v, 0) for v in row[1:])] for row in cost.total_rows(estimates)],
    )
    if labels[1:]:
        sides = ("before", "after")
        by_scope = _bars("scope", cost.changes(*(e.by_scope(depth) for e in estimates)), sides)
        by_type = _bars("op type", cost.changes(*(e.by_type() for e in estimates)), sides)
    else:
        by_scope = _breakdown("scope", grouped(last.ops, lambda op: scope_of(op.name, depth)))
        by_type = _breakdown("op type", grouped(last.ops, lambda op: op.op))
    dots = [
        charts.Dot(op.flops, op.bytes, op.predicted_seconds, op.bound, op.name, op.op)
        for op in last.ops
    ]
    rows = [
        [
            Cell(op.name),
            Cell(op.op),
            Cell(format_shape(op.shape)),
            _number(op.runs, str),
            _number(op.predicted_seconds, text.duration),
            _number(op.flops, cost.amount),
            _number(op.bytes, text.size),
            Cell("fused" if op.fused_into else op.bound),
        ]
        for op in sorted(last.ops, key=lambda op: -op.predicted_seconds)
    ]
    headings = ["Name", "Op", "Shape", "Runs", "Time", "FLOPs", "Traffic", "Bound by"]
    whose = f" of {labels[-1]}" if labels[1:] else ""
    chart = charts.roofline(dots, last.device)
    roofline = Section(f"Roofline{whose}", [_ROOFLINE], [[("", chart)]])
    table = _table(f"Ops{whose}", headings, rows)
    return [totals, by_scope, by_type, roofline, _memory(labelled), table]


def _memory(labelled: cost.Labelled) -> Section:
    """Two models share one scale."""
    most = max((op.live_bytes for _, estimate in labelled for op in estimate.ops), default=0)
    figures = []
    for label, estimate in labelled:
        if peak := max(estimate.ops, key=lambda op: op.live_bytes, default=None):
            whose = f"{label}: " if labelled[1:] else ""
            chart = charts.memory(estimate.ops, most, 11 / len(labelled))
            figures.append((f"{whose}{text.size(peak.live_bytes)} at most, at {peak.name}", chart))
    return Section("Memory over the call", [_MEMORY], [figures])


def _breakdown(by: str, groups: Mapping[str, list[OpCost]]) -> Section:
    bounds = get_args(Bound)
    times = {name: seconds_by_bound(ops) for name, ops in groups.items()}
    names = sorted(times, key=lambda name: -sum(times[name].values()))
    rows = [(name, *(times[name][bound] for bound in bounds)) for name in names]
    return _bars(by, rows, bounds, stacked=True)


def _bars(
    by: str, rows: Sequence[Sequence[Any]], series: Sequence[str], stacked: bool = False
) -> Section:
    return Section(f"Time by {by}", figures=[[("", charts.bars(rows[:_BARS], series, stacked))]])


def _number(value: float | None, formatted: Callable[[Any], str]) -> Cell:
    return Cell("", 0) if value is None else Cell(formatted(value), value)


def _table(title: str, headings: Sequence[str], rows: Sequence[Sequence[Cell]]) -> Section:
    cut = f" These are the slowest {_MAX_ROWS} of {len(rows)}." if len(rows) > _MAX_ROWS else ""
    lines = [f"Choose a heading to sort by it.{cut}"]
    return Section(title, lines, headings=headings, rows=rows[:_MAX_ROWS], is_sortable=True)


def _page(title: str, lead: str, warnings: Sequence[str], sections: Sequence[Section]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    script = (_FOLDER / "tables.js").read_text(encoding="utf-8")
    return environment.get_template("page.jinja").render(
        title=title,
        lead=lead,
        warnings=warnings,
        sections=sections,
        shown_rows=_SHOWN_ROWS,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
