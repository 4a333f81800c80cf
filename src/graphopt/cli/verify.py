"""`graphopt verify`."""

from __future__ import annotations

from typing import Any

import click

import graphopt
from graphopt.cli import common
from graphopt.cli.suggesting import graphopt_command


@click.command()
@click.argument("reference", type=common.PATH)
@click.argument("candidate", type=common.PATH)
@common.tolerance_option
@common.guarding
@common.train_option
@common.running
@common.handled
@common.calling
def verify(ui: common.Terminal, call: common.CallOptions, **compared: Any) -> int:
    """Check that CANDIDATE gives the same outputs as REFERENCE, and with --train its gradients.

    With --data, measure how far it falls behind by --metric instead.
    """
    result = graphopt.verify(**compared, **call)
    ui.present(result, caveats=result.caveats)
    if result.ok:
        ui.suggest(graphopt_command("bench", compared["reference"], compared["candidate"]))
    return 0 if result.ok else common.CHECK_FAILED
