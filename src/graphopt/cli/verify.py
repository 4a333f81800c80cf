"""`graphopt verify`."""

from __future__ import annotations

from pathlib import Path

import click

import graphopt
from graphopt.cli import common


@click.command()
@click.argument("reference", type=common.PATH)
@click.argument("candidate", type=common.PATH)
@common.tolerance_option
@common.train_option
@common.handled
@common.calling
def verify(
    ui: common.Terminal,
    call: common.CallOptions,
    reference: Path,
    candidate: Path,
    tolerance: float | None,
) -> int:
    """Check that CANDIDATE gives the same outputs as REFERENCE, and with --train its gradients."""
    from graphopt.report.passes import caveats_json
    from graphopt.report.verification import verification_json, verification_text

    result = graphopt.verify(reference, candidate, tolerance=tolerance, **call)
    ui.show(verification_text(result))
    ui.emit({**verification_json(result), "caveats": caveats_json(result.caveats)})
    return 0 if result.ok else common.CHECK_FAILED
