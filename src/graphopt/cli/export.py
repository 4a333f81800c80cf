"""`graphopt export`."""

from __future__ import annotations

from pathlib import Path

import click

import graphopt
from graphopt.cli import common


@click.command()
@click.argument("model", type=common.PATH)
@click.option("--to", required=True, type=common.TargetName("export"), help="The format to write.")
@common.writing
@click.option("--no-verify", is_flag=True, help="Write the result without running it.")
@common.tolerance_option
@common.handled
@common.calling
def export(
    ui: common.Terminal,
    call: common.CallOptions,
    model: Path,
    to: str,
    output: Path | None,
    force: bool,
    no_verify: bool,
    tolerance: float | None,
) -> int:
    """Convert MODEL, run the result in its real runtime, compare it, and write it.

    Dynamic dimensions stay dynamic unless --shape pins them. Where the target cannot keep them,
    they take the shapes of --inputs.
    """
    from graphopt.report import porting, text
    from graphopt.report.passes import caveats_json, pass_json
    from graphopt.report.verification import verification_json, verification_text
    from graphopt.targets import find_target

    target = find_target(to, "export")
    output = output or _beside(model, target.default_ending or target.suffix)
    try:
        result = graphopt.export(
            model, to, output, force=force, verify=not no_verify, tolerance=tolerance, **call
        )
    except graphopt.VerificationError as error:
        ui.show([*verification_text(error.verification), text.line("Nothing was written.")])
        verdict = verification_json(error.verification)
        ui.emit({"ok": False, "output": None, "error": str(error), "verification": verdict})
        return common.CHECK_FAILED
    checked = result.verification
    ui.show([*porting.applied_text(result.passes), *map(text.warning, result.warnings)])
    ui.show([text.line("Not verified.")] if checked is None else verification_text(checked))
    ui.show([text.line(f"Wrote {output}"), *porting.signature_text(result.signature)])
    ui.emit(
        {
            "ok": True,
            "output": output,
            "target": to,
            "signature": porting.signature_json(result.signature),
            "passes": [pass_json(report) for report in result.passes],
            "warnings": result.warnings,
            "caveats": caveats_json(result.caveats),
            "verification": None if checked is None else verification_json(checked),
        }
    )
    return 0


def _beside(model: Path, ending: str) -> Path:
    sibling = common.beside(model, "exported")
    return sibling.with_name(sibling.name.rpartition("-exported")[0] + ending)
