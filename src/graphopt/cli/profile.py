"""`graphopt profile`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import graphopt
from graphopt.cli import common
from graphopt.cli.cost import device_option, listing_options
from graphopt.cli.suggesting import graphopt_command
from graphopt.errors import InputError


@click.command()
@click.argument("model", type=common.PATH)
@click.option(
    "--calls", type=click.IntRange(min=1), default=3, show_default=True, help="Calls to record."
)
@device_option
@listing_options
@click.option("--no-advice", is_flag=True, help="Do not try passes.")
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
    no_advice: bool,
    trace: Path | None,
    html: Path | None,
    **how: Any,
) -> None:
    """Run MODEL, and set each kernel's measured time beside its prediction.

    MODEL may also be a converted file, which its own runtime then profiles.
    """
    from graphopt.formats.atomic import write_text
    from graphopt.report import text
    from graphopt.report.html import profile_page
    from graphopt.report.profile import next_steps_text, profile_json, profile_text, trace_text

    for page in (trace, html):
        common.check_page(page, [model])
    if trace and html and trace.resolve() == html.resolve():
        raise InputError(f"--trace and --html both name {html}. Give each a file of its own.")
    result = graphopt.profile(model, advice=not no_advice, **how, **call)
    ui.show(profile_text(result, top, depth))
    if trace is not None:
        write_text(trace, trace_text(result))
        ui.show([text.line(f"Wrote {trace}. Open it in Perfetto.")])
    if html is not None:
        write_text(html, profile_page(str(model), result, depth))
    if not no_advice:
        ui.show(next_steps_text(result, str(model)))
    ui.suggest(graphopt_command("inspect" if result.target else "optimize", model))
    ui.emit(profile_json(result, depth))
