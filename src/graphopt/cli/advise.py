"""`graphopt advise`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import graphopt
from graphopt.cli import common
from graphopt.cli.suggesting import graphopt_command


@click.command()
@click.argument("model", type=common.PATH)
@click.option("--calls", type=int, metavar="N", help="How many calls must repay the compile time.")
@common.seconds_option(
    "--budget", "After this long, each setup meets only three of the shapes.", 180, float
)
@common.train_option
@common.running
@common.handled
@common.calling
def advise(ui: common.Terminal, call: common.CallOptions, model: Path, **goal: Any) -> None:
    """Measure whether XLA or mixed precision helps MODEL here.

    Repeat --shape for each shape that an input will have.
    """
    ui.present(advice := graphopt.advise(model, **goal, **call))
    passes = [] if advice.train else advice.setup(advice.recommended).passes
    flags = [word for spec in passes for word in ("--pass", spec)]
    ui.suggest(graphopt_command("rewrite" if passes else "optimize", model, *flags))
