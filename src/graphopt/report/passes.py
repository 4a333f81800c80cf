"""The catalogue of passes, and what a pass did."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from graphopt.grouping import grouped
from graphopt.report.text import line
from graphopt.rewriting.registry import Pass
from graphopt.rewriting.results import PassReport, Site, count_sites

_MAX_REASONS = 6


def catalogue_text(passes: Sequence[Pass]) -> Iterator[RenderableType]:
    for entry in passes:
        yield line(entry.name, "bold") + line(f" ({entry.fidelity}, {entry.use})")
        yield line(f"    {entry.summary}")
        for option in entry.options.values():
            default = "required" if option.required else f"default {option.default}"
            described = f": {option.help}" if option.help else ""
            yield line(f"    {option.name}={option.placeholder} ({default}){described}", "dim")


def pass_text(report: PassReport, explain: bool = False) -> Iterator[RenderableType]:
    counts = f"{report.applied} applied, {report.declined} declined"
    found = (
        counts if report.applied_sites or report.declined_sites else "nothing in the model matches"
    )
    yield line(report.name, "bold") + line(f": {found}")
    if explain:
        for verb, sites in (("applied", report.applied_sites), ("declined", report.declined_sites)):
            yield from (line(f"  {verb} {_place(site)}: {site.detail}") for site in sites)
    else:
        reasons = _by_detail(report.declined_sites)
        for reason, sites in reasons[:_MAX_REASONS]:
            yield line(f"  declined {count_sites(sites)}: {reason}")
        if len(reasons) > _MAX_REASONS:
            yield line(f"  and {len(reasons) - _MAX_REASONS} more reasons; --explain lists them")
    yield from (line(f"  {note}") for note in report.notes)


def _by_detail(sites: list[Site]) -> list[tuple[str, list[Site]]]:
    groups = grouped([site for site in sites if site.calls] or sites, lambda site: site.detail)
    return sorted(groups.items(), key=lambda group: -count_sites(group[1]))


def _place(site: Site) -> str:
    return f"{site.node} in {site.function}" if site.function else site.node
