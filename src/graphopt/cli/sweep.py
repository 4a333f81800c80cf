"""`graphopt sweep`."""

from __future__ import annotations

from pathlib import Path

import click

import graphopt
from graphopt.cli import common


@click.command()
@click.argument("model", type=common.PATH)
@common.pass_option("A pass to apply to every variant; repeat it for more.")
@click.option(
    "--values",
    multiple=True,
    metavar="[PASS.]KEY=A,B,...",
    help="An option and the values to try; repeat it for every combination.",
)
@click.option(
    "--heldout",
    type=common.PATH,
    metavar="FILE.npz",
    help="Feeds to measure the drift on.  [default: --inputs]",
)
@click.option(
    "--seconds",
    type=click.FloatRange(min=0),
    metavar="S",
    help="How long to time each model.  [default: 4]",
)
@common.handled
@common.calling
def sweep(
    ui: common.Terminal,
    call: common.CallOptions,
    model: Path,
    passes: list[str],
    values: list[str],
    heldout: Path | None,
    seconds: float | None,
) -> int:
    """Tabulate parameters, latency and drift over a pass's options."""
    from graphopt.report.sweep import sweep_json, sweep_text

    result = graphopt.sweep(model, passes, values, heldout=heldout, seconds=seconds, **call)
    ui.show(sweep_text(result))
    ui.emit(sweep_json(result))
    return 0 if result.ok else common.CHECK_FAILED
