"""`graphopt advise`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import graphopt
from graphopt.cli import common


@click.command()
@click.argument("model", type=common.PATH)
@click.option("--calls", type=int, metavar="N", help="How many calls must repay the compile time.")
@common.seconds_option(
    "--budget", "After this long, each setup meets only three of the shapes.", 180, float
)
@common.train_option
@common.handled
@common.calling
def advise(ui: common.Terminal, call: common.CallOptions, model: Path, **goal: Any) -> None:
    """Measure whether XLA or mixed precision helps MODEL here.

    Repeat --shape for each shape that an input will have.
    """
    ui.present(graphopt.advise(model, **goal, **call))
