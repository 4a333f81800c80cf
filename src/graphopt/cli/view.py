"""`graphopt view`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from graphopt.cli import common
from graphopt.cli.cost import device_option
from graphopt.cli.inspect import explain_option
from graphopt.cli.suggesting import graphopt_command


@click.command()
@click.argument("model", type=common.PATH)
@click.argument("other", type=common.PATH, required=False)
@click.option("--target", type=common.TargetName("inspect"), help="Mark the ops that block it.")
@explain_option
@click.option("--profile", "measured", is_flag=True, help="Run it, and colour by measured time.")
@device_option
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The port on 127.0.0.1.  [default: any free one]",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@common.running
@common.handled
@common.calling
def view(
    ui: common.Terminal,
    call: common.CallOptions,
    model: Path,
    other: Path | None,
    explain: bool,
    port: int,
    no_browser: bool,
    **how: Any,
) -> None:
    """Show MODEL's graph in Model Explorer, beside OTHER with the changes marked."""
    from graphopt.api.viewing import panes
    from graphopt.report.explorer.documents import documents_of
    from graphopt.report.explorer.serving import Viewer
    from graphopt.report.explorer.summary import view_json, view_text

    paths = [model] if other is None else [model, other]
    with Viewer(port) as viewer:
        shown, difference = panes(paths, **how, **call)
        viewer.load(documents_of(shown))
        ui.show(view_text(viewer.url, shown, difference, explain))
        ui.suggest(graphopt_command("cost" if other is None else "diff", *paths))
        ui.emit(view_json(viewer.url, shown, difference))
        if not no_browser:
            viewer.open_browser()
        viewer.serve_forever()
