"""`graphopt bench`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import graphopt
from graphopt.cli import common
from graphopt.cli.suggesting import graphopt_command


@click.command()
@click.argument("models", type=common.PATH, nargs=-1, required=True)
@common.seconds_option(
    "--seconds", "How long to time the steady calls.  [default: 4 for each model]"
)
@click.option("--batch", metavar="1,8,32", help="Time each of these batch sizes.")
@common.train_option
@common.running
@common.handled
@common.calling
def bench(ui: common.Terminal, call: common.CallOptions, models: list[Path], **how: Any) -> None:
    """Time MODELS in turns, and compare each with the first."""
    from graphopt.measure.subject import target_of

    ui.present(graphopt.bench(*models, **how, **call))
    if len(models) > 1:
        ui.suggest(graphopt_command("verify", *models[:2]))
    else:
        ui.suggest(graphopt_command("inspect" if target_of(models[0]) else "optimize", models[0]))
