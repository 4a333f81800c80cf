"""`graphopt optimize`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import graphopt
from graphopt.cli import common
from graphopt.cli.suggesting import graphopt_command, same_command, version_read
from graphopt.errors import InputError


@click.command()
@click.argument("model", type=common.PATH)
@common.writing
@common.file_option("--recipe", "Where to write the recipe.  [default: OUTPUT.recipe.json]")
@click.option(
    "--target",
    type=common.TargetName("optimize", "fastest"),
    help="The runtime to tune for. `fastest` picks one too.  "
    "[default: serving for a model that is laid out for it, fastest with --data, else tensorflow]",
)
@common.seconds_option(
    "--budget", "How long it may take in all.  [default: 300, or 900 with --data]", None, float
)
@click.option("--calls", type=int, metavar="N", help="Count compile time, spread over N calls.")
@click.option(
    "--compile-every-shape",
    is_flag=True,
    help="Use XLA for shapes that were not timed too. Each new one then waits for the compiler.",
)
@click.option("--afresh", is_flag=True, help="Ignore what earlier searches have measured here.")
@click.option(
    "--allow",
    type=click.Choice(["exact", "approximate", "changes-model"]),
    default="exact",
    show_default=True,
    help="The kind of pass to try. Approximate ones need --tolerance, or for int8, --data.",
)
@common.tolerance_option
@common.guarding
@click.option(
    "--minimize",
    type=click.Choice(["latency", "size"]),
    default="latency",
    show_default=True,
    help="The goal within --max-drop.",
)
@common.html_option
@common.train_option
@common.running
@common.handled
@common.calling
def optimize(
    ui: common.Terminal,
    call: common.CallOptions,
    model: Path,
    output: Path | None,
    force: bool,
    recipe: Path | None,
    html: Path | None,
    **goal: Any,
) -> None:
    """Search for the fastest equivalent of MODEL on this machine."""
    from graphopt.api.optimizing import chosen_targets
    from graphopt.formats import atomic
    from graphopt.report import text
    from graphopt.targets.tensorflow import TENSORFLOW

    output = output or common.beside(model)
    target, *_ = chosen_targets(
        goal["target"], model, output, call["train"], goal["data"] is not None
    )
    atomic.check_writable(output)
    recipe = recipe or target.recipe_path(output)
    if not recipe.resolve().is_relative_to(output.resolve()):  # Else the output's check covers it.
        atomic.check_output(recipe, [model], force)
    if recipe.is_dir() or output.resolve().is_relative_to(recipe.resolve()):
        raise InputError(f"The recipe {recipe} needs a file of its own. Choose another --recipe.")
    common.check_page(html, [model, output, recipe])
    result = graphopt.optimize(model, output=output, force=force, **goal, **call)
    result.recipe.save(recipe)
    if html is not None:
        from graphopt.report.html import optimization_page

        atomic.write_text(html, optimization_page(str(model), result))
    ui.present(result, recipe=recipe)
    ui.show([text.line(f"Wrote {result.output} and {recipe}")])
    model = version_read(model, result.model)
    is_open = result.recipe.target == TENSORFLOW.name and not (goal["target"] or call["train"])
    if result.shortfall is not None:
        budget = round(result.shortfall.budget)
        ui.suggest(same_command(model, budget=budget, force=True, afresh=None))
    elif is_open and not result.recipe.passes and goal["data"] is None:
        ui.suggest(graphopt_command("optimize", model, "--target", "fastest"))
    else:
        ui.suggest(graphopt_command("bench", model, result.output))
