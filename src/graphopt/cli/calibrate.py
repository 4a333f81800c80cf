"""`graphopt calibrate`."""

from __future__ import annotations

from pathlib import Path

import click

import graphopt
from graphopt.cli import common
from graphopt.cli.suggesting import shell_line


@click.command()
@click.option("--name", help="Store the profile under this name, for --device.")
@click.option("-o", "--output", type=common.PATH, help="Write the profile to this file instead.")
@common.seconds_option("--seconds", "Stop after about this long.", 180)
@common.handled
def calibrate(ui: common.Terminal, name: str | None, output: Path | None, seconds: float) -> None:
    """Measure this machine on synthetic ops and networks, so that `cost` predicts its times."""
    from graphopt.api.costing import profile_path
    from graphopt.report import text
    from graphopt.report.cost import device_text
    from graphopt.report.cost_data import device_json

    device = graphopt.calibrate(name=name, output=output, seconds=seconds, progress=ui.progress)
    path = profile_path(name, output)
    ui.show([text.line(f"Wrote {path}", "bold"), *device_text(device)])
    ui.show([text.warning(device.caveat)] if device.caveat else [])
    chosen = ["--device", output or name] if output or name else []
    ui.suggest(shell_line("graphopt", "cost", "MODEL", *chosen))
    ui.emit({"output": path, "device": device_json(device)})
