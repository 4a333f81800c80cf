"""`graphopt profile`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import graphopt
from graphopt.cli import common
from graphopt.cli.cost import device_option, listing_options
from graphopt.cli.suggesting import graphopt_command


@click.command()
@click.argument("model", type=common.PATH)
@click.option(
    "--calls", type=click.IntRange(min=1), default=3, show_default=True, help="Calls to record."
)
@device_option
@listing_options
@common.file_option("--trace", "Write a timeline for Perfetto.")
@common.html_option
@common.running
@common.handled
@common.calling
def profile(
    ui: common.Terminal,
    call: common.CallOptions,
    model: Path,
    top: int,
    depth: int | None,
    trace: Path | None,
    html: Path | None,
    **how: Any,
) -> None:
    """Run MODEL, and set each kernel's measured time beside its prediction."""
    from graphopt.formats.atomic import write_text
    from graphopt.report import text
    from graphopt.report.html import profile_page
    from graphopt.report.profile import profile_json, profile_text, trace_text

    for page in (trace, html):
        common.check_page(page, [model])
    result = graphopt.profile(model, **how, **call)
    ui.show(profile_text(result, top, depth))
    if trace is not None:
        write_text(trace, trace_text(result))
        ui.show([text.line(f"Wrote {trace}. Open it in Perfetto.")])
    if html is not None:
        write_text(html, profile_page(str(model), result, depth))
    ui.suggest(graphopt_command("optimize", model))
    ui.emit(profile_json(result, depth))
