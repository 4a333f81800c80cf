"""`graphopt export`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import graphopt
from graphopt.cli import common
from graphopt.cli.suggesting import graphopt_command, shell_line
from graphopt.errors import InputError

_TO = common.TargetName("export")


@click.command()
@click.argument("model", type=common.PATH)
@click.option("--to", type=_TO, help="The format to write.")
@common.file_option("--recipe", "Replay what `graphopt optimize` chose, before any --pass.")
@common.pass_option("A pass to apply first, such as cut or rename; repeat it for more.")
@click.option("--nchw", is_flag=True, help="Take images with their channels first.")
@common.file_option("--front", "Cut off what does not convert, and write that here.", "FOLDER")
@click.option("--opset", type=int, help="The version of the format's ops, if it has several.")
@click.option(
    "--select-tf-ops", is_flag=True, help="Leave the ops that the format lacks to TensorFlow."
)
@click.option(
    "--quantize",
    type=click.Choice(["int8", "dynamic", "float16"]),
    help="int8 needs --data, unless the model was trained with ranges.",
)
@click.option("--keep-float", multiple=True, metavar="LAYER", help="A layer not to quantise.")
@click.option("--integer-only", is_flag=True, help="No float op, and int8 inputs and outputs.")
@common.guarding
@common.writing
@common.checking
@common.running
@common.handled
@common.calling
def export(
    ui: common.Terminal,
    call: common.CallOptions,
    model: Path,
    to: str | None,
    recipe: Path | None,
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

    steps = common.with_recipe(recipe, [*passes, *(["nchw-inputs"] if nchw else [])])
    if to is None and not find_target(steps.target, "optimize").converts:
        raise InputError(f"Missing option '--to'. Choose from: {', '.join(_TO.choices)}.")
    to = to or steps.target
    target = find_target(to, "export")
    output = output or _beside(model, target.default_ending or target.suffix)
    try:
        ui.present(result := graphopt.export(model, to, output, passes=steps, **how, **call))
    except graphopt.VerificationError as error:
        ui.show([text.line("Nothing was written.", "bold"), *verification_text(error.verification)])
        verdict = error.verification
        ui.emit({"ok": False, "output": None, "error": str(error), "verification": verdict})
        return common.CHECK_FAILED
    if (output / "Makefile").is_file():
        ui.suggest(shell_line("make", "-C", output))
    elif any(report.bridge for report in result.passes) or how["select_tf_ops"]:
        ui.suggest(shell_line("graphopt", "inspect", output))
    else:
        ui.suggest(graphopt_command("bench", model, output))
    return 0


def _beside(model: Path, ending: str) -> Path:
    sibling = common.beside(model, "exported")
    return sibling.with_name(sibling.name.rpartition("-exported")[0] + ending)
