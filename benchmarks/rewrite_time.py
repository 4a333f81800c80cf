"""How long the main job keeps its user waiting: `python -m benchmarks.rewrite_time`."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

import graphopt
from benchmarks import zoo

_MAX_HELP_SECONDS, _MAX_REWRITE_SECONDS = 0.5, 10


def timed(label: str, action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    seconds = time.perf_counter() - start
    click.echo(f"{label:40}{seconds:6.2f} s")
    return seconds


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(zoo.ZOO)))
def main(names: tuple[str, ...]) -> None:
    """Exits with 1 when --help takes over 0.5 s, or a rewrite over 10 s beyond the import."""
    models = [zoo.ensure(name) for name in names or ("convnext-tiny", "focalnet-tiny")]
    command = [sys.executable, "-m", "graphopt", "--help"]
    show_help = partial(subprocess.run, command, check=True, capture_output=True)
    missed = timed("graphopt --help", show_help) > _MAX_HELP_SECONDS
    timed("import tensorflow", lambda: __import__("tensorflow"))
    with tempfile.TemporaryDirectory() as scratch:
        for model in models:
            output = Path(scratch, model.name)
            rewrite = partial(graphopt.rewrite, model, "depthwise", output=output, verify=False)
            missed |= timed(f"{model.name}, depthwise", rewrite) > _MAX_REWRITE_SECONDS
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
