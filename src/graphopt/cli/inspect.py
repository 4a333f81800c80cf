"""`graphopt inspect`."""

from __future__ import annotations

from pathlib import Path

import click

import graphopt
from graphopt.cli import common
from graphopt.cli.suggesting import graphopt_command

explain_option = click.option(
    "--explain", is_flag=True, help="List every place of each blocking op."
)


@click.command()
@click.argument("model", type=common.PATH)
@click.option(
    "--target",
    type=common.TargetName("inspect"),
    help="Say whether it works there, which ops stand in the way, and what removes each.",
)
@explain_option
@common.running
@common.handled
@common.calling
def inspect(
    ui: common.Terminal, call: common.CallOptions, model: Path, target: str | None, explain: bool
) -> None:
    """Show the signatures, sizes and ops of MODEL, which may also be a converted file."""
    from graphopt.measure.subject import target_of
    from graphopt.report import text
    from graphopt.report.json_values import fields_of
    from graphopt.report.porting import inspection_text
    from graphopt.targets import find_target

    found = graphopt.inspect(model, target, **call)
    ui.show(inspection_text(found, explain))
    ui.emit(fields_of(found))
    if target is None or target_of(model):
        ui.suggest(graphopt_command("bench" if target_of(model) else "cost", model))
    elif found.works and find_target(target, "inspect").converts:
        ui.suggest(graphopt_command("export", model, "--to", target))
    elif found.works:
        ui.suggest(graphopt_command("bench", model))
    elif found.next_step:
        ui.show([text.line(found.next_step)])
