"""`graphopt advise`."""

from __future__ import annotations

from pathlib import Path

import click

import graphopt
from graphopt.cli import common


@click.command()
@click.argument("model", type=common.PATH)
@click.option("--calls", type=int, metavar="N", help="How many calls must repay the compile time.")
@click.option(
    "--budget",
    type=float,
    default=180,
    show_default=True,
    metavar="SECONDS",
    help="After this long, each setup meets only three of the shapes.",
)
@common.train_option
@common.handled
@common.calling
def advise(
    ui: common.Terminal, call: common.CallOptions, model: Path, calls: int | None, budget: float
) -> None:
    """Measure whether XLA or mixed precision helps MODEL here.

    Repeat --shape for each shape that an input will have.
    """
    from graphopt.report.advice import advice_json, advice_text

    result = graphopt.advise(model, calls=calls, budget=budget, **call)
    ui.show(advice_text(result))
    ui.emit({"ok": True, **advice_json(result)})
