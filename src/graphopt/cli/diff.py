"""`graphopt diff`."""

from __future__ import annotations

from pathlib import Path

import click

import graphopt
from graphopt.cli import common
from graphopt.cli.suggesting import graphopt_command


@click.command()
@click.argument("model", type=common.PATH)
@click.argument("other", type=common.PATH)
@click.option(
    "--top", type=click.IntRange(min=1), default=25, show_default=True, help="Rows a table."
)
@common.handled
@common.calling
def diff(ui: common.Terminal, call: common.CallOptions, model: Path, other: Path, top: int) -> None:
    """List how OTHER differs from MODEL in signatures, op counts, weights and layers."""
    from graphopt.report.diff import diff_text
    from graphopt.report.json_values import fields_of

    found = graphopt.diff(model, other, **call)
    ui.show(diff_text(found, top))
    ui.suggest(graphopt_command("verify" if found.same else "view", model, other))
    ui.emit(fields_of(found))
