"""`graphopt cost`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import click

import graphopt
from graphopt.cli import common
from graphopt.cli.suggesting import graphopt_command
from graphopt.errors import InputError

_USUAL_TARGET = "tensorflow"

device_option = click.option(
    "--device",
    metavar="NAME|FILE",
    help="A stored profile, or a GPU preset such as t4 or a100.  [default: this machine]",
)
listing_options = common.options(
    click.option(
        "--top", type=click.IntRange(min=1), default=10, show_default=True, help="Rows a table."
    ),
    click.option(
        "--depth", type=click.IntRange(min=1), metavar="N", help="Cut scopes to N levels."
    ),
)


@click.command()
@click.argument("model", type=common.PATH)
@click.argument("other", type=common.PATH, required=False)
@click.option(
    "--model",
    "time_model",
    type=click.Choice(["roofline", "grappler"]),
    default="roofline",
    show_default=True,
    help="The time model.",
)
@device_option
@click.option(
    "--target",
    type=common.TargetName("cost"),
    default=_USUAL_TARGET,
    show_default=True,
    help="Price the call as this runtime makes it.",
)
@click.option(
    "--trips", type=click.IntRange(min=0), metavar="N", help="Steps of a loop of unknown length."
)
@click.option("--memory", metavar="SIZE", help="Find the largest batch that fits, as in 16GiB.")
@listing_options
@click.option("--no-advice", is_flag=True, help="Do not try passes.")
@click.option("--csv", "as_csv", is_flag=True, help="Print only a CSV table of the ops.")
@common.html_option
@common.train_option
@common.handled
@common.calling
def cost(
    ui: common.Terminal,
    call: common.CallOptions,
    model: Path,
    other: Path | None,
    memory: str | None,
    top: int,
    depth: int | None,
    no_advice: bool,
    as_csv: bool,
    html: Path | None,
    **pricing: Any,
) -> None:
    """Predict where MODEL's time and memory go, without running it. Compare it with OTHER."""
    from graphopt.report import cost as report
    from graphopt.report import cost_data, text

    if as_csv and click.get_current_context().params["as_json"]:
        raise InputError("--csv and --json both want the standard output. Give one.")
    paths = [model] if other is None else [model, other]
    common.check_page(html, paths)
    memory_bytes = None if memory is None else _bytes(memory)
    pricing |= {"memory_bytes": memory_bytes, **call}
    advised = None if no_advice or as_csv else paths[-1]
    estimates = [graphopt.estimate(path, advice=path is advised, **pricing) for path in paths]
    labelled = list(zip(map(str, paths), estimates, strict=True))
    if html is not None:
        from graphopt.formats.atomic import write_text
        from graphopt.report.html import cost_page

        write_text(html, cost_page(labelled, depth))
    if as_csv:
        ui.show([text.line(cost_data.ops_csv(labelled))])
        return
    if other is None:
        ui.show(report.estimate_text(estimates[0], top, depth))
    else:
        ui.show(report.difference_text(labelled, top, depth))
    ui.show(report.forecast_text(estimates[-1], str(paths[-1])))
    target = pricing["target"]
    aim = ["--target", target] if other is None and target != _USUAL_TARGET else []
    ui.suggest(graphopt_command("optimize" if other is None else "bench", *paths, *aim))
    ui.emit(cost_data.costs_json(estimates, depth))


def _bytes(size: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", size.strip().lower())
    if found is None:
        raise InputError(f"Cannot read --memory {size}. Write it like 512MiB or 16GB.")
    power = "kmgt".index(found[2]) + 1 if found[2] else 0
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)
