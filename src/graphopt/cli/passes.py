"""`graphopt passes`."""

from __future__ import annotations

import click

import graphopt
from graphopt.cli import common


@click.command()
@common.handled
def passes(ui: common.Terminal) -> None:
    """List the passes, with their options and contracts."""
    from graphopt.report.passes import catalogue_text

    found = graphopt.list_passes()
    ui.show(catalogue_text(found))
    ui.suggest("graphopt rewrite MODEL --pass NAME")
    ui.emit({"passes": found})
