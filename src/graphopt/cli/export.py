"""`graphopt export`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import graphopt
from graphopt.cli import common


@click.command()
@click.argument("model", type=common.PATH)
@click.option("--to", required=True, type=common.TargetName("export"), help="The format to write.")
@common.pass_option("A pass to apply first, such as cut or rename; repeat it for more.")
@click.option("--nchw", is_flag=True, help="Take images with their channels first.")
@common.file_option("--front", "Cut off what does not convert, and write that here.", "FOLDER")
@click.option("--opset", type=int, help="The version of the format's ops, if it has several.")
@click.option(
    "--select-tf-ops", is_flag=True, help="Leave the ops that the format lacks to TensorFlow."
)
@common.writing
@common.checking
@common.handled
@common.calling
def export(
    ui: common.Terminal,
    call: common.CallOptions,
    model: Path,
    to: str,
    output: Path | None,
    passes: list[str],
    nchw: bool,
    **how: Any,
) -> int:
    """Convert MODEL, run the result in its real runtime, compare it, and write it.

    Dynamic dimensions stay dynamic unless --shape pins them. Where the target cannot keep them,
    they take the shapes of --inputs.
    """
    from graphopt.report import text
    from graphopt.report.verification import verification_text
    from graphopt.targets import find_target

    target = find_target(to, "export")
    output = output or _beside(model, target.default_ending or target.suffix)
    passes = [*passes, *(["nchw-inputs"] if nchw else [])]
    try:
        ui.present(graphopt.export(model, to, output, passes=passes, **how, **call))
    except graphopt.VerificationError as error:
        ui.show([*verification_text(error.verification), text.line("Nothing was written.")])
        verdict = error.verification
        ui.emit({"ok": False, "output": None, "error": str(error), "verification": verdict})
        return common.CHECK_FAILED
    return 0


def _beside(model: Path, ending: str) -> Path:
    sibling = common.beside(model, "exported")
    return sibling.with_name(sibling.name.rpartition("-exported")[0] + ending)
