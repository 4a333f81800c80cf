"""`graphopt bench`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import graphopt
from graphopt.cli import common


@click.command()
@click.argument("models", type=common.PATH, nargs=-1, required=True)
@common.seconds_option(
    "--seconds", "How long to time the steady calls.  [default: 4 for each model]"
)
@click.option("--batch", metavar="1,8,32", help="Time each of these batch sizes.")
@common.train_option
@common.handled
@common.calling
def bench(ui: common.Terminal, call: common.CallOptions, models: list[Path], **how: Any) -> None:
    """Time MODELS in turns, and compare each with the first."""
    ui.present(graphopt.bench(*models, **how, **call))
