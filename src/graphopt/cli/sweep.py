"""`graphopt sweep`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import graphopt
from graphopt.cli import common
from graphopt.cli.suggesting import graphopt_command


@click.command()
@click.argument("model", type=common.PATH)
@common.pass_option("A pass to apply to every variant; repeat it for more.")
@click.option(
    "--values",
    multiple=True,
    metavar="[PASS.]KEY=A,B,...",
    help="An option and the values to try; repeat it for every combination.",
)
@common.file_option("--heldout", "Feeds to measure the drift on.  [default: --inputs]", "FILE.npz")
@common.seconds_option("--seconds", "How long to time each model.  [default: 4]")
@common.running
@common.handled
@common.calling
def sweep(ui: common.Terminal, call: common.CallOptions, model: Path, **grid: Any) -> int:
    """Tabulate parameters, latency and drift over a pass's options."""
    from graphopt.report.sweep import fastest

    ui.present(result := graphopt.sweep(model, **grid, **call))
    if (best := fastest(result)) is None:
        ui.suggest(graphopt_command("optimize", model))
    else:
        flags = [word for spec in best.specs for word in ("--pass", spec)]
        ui.suggest(graphopt_command("rewrite", model, *flags))
    return 0 if result.ok else common.CHECK_FAILED
