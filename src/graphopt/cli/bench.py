"""`graphopt bench`."""

from __future__ import annotations

from pathlib import Path

import click

import graphopt
from graphopt.cli import common


@click.command()
@click.argument("models", type=common.PATH, nargs=-1, required=True)
@click.option(
    "--seconds",
    type=click.FloatRange(min=0),
    metavar="S",
    help="How long to time the steady calls.  [default: 4 for each model]",
)
@click.option("--batch", metavar="1,8,32", help="Time each of these batch sizes.")
@common.train_option
@common.handled
@common.calling
def bench(
    ui: common.Terminal,
    call: common.CallOptions,
    models: list[Path],
    seconds: float | None,
    batch: str | None,
) -> None:
    """Time MODELS in turns, and compare each with the first."""
    from graphopt.report.benchmark import benchmark_json, benchmark_text

    result = graphopt.bench(*models, seconds=seconds, batch=batch, **call)
    ui.show(benchmark_text(result))
    ui.emit({"ok": True, **benchmark_json(result)})
