"""The `graphopt` command."""

import os
import sys
from collections.abc import Sequence

import click

import graphopt
from graphopt.cli.advise import advise
from graphopt.cli.bench import bench
from graphopt.cli.calibrate import calibrate
from graphopt.cli.cost import cost
from graphopt.cli.diff import diff
from graphopt.cli.export import export
from graphopt.cli.inspect import inspect
from graphopt.cli.optimize import optimize
from graphopt.cli.passes import passes
from graphopt.cli.profile import profile
from graphopt.cli.rewrite import rewrite
from graphopt.cli.signals import exit_now, stop_on_signals
from graphopt.cli.sweep import sweep
from graphopt.cli.verify import verify
from graphopt.cli.view import view

_INTERRUPTED = 130

COMMANDS = [
    optimize,
    rewrite,
    inspect,
    view,
    diff,
    export,
    verify,
    bench,
    cost,
    profile,
    calibrate,
    advise,
    sweep,
    passes,
]


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(graphopt.__version__, prog_name="graphopt")
def cli() -> None:
    """Rewrite TensorFlow models, prove that they compute the same, and time them.

    Exit status: 0 on success, 1 when a check fails, 2 for bad usage or input.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return int(cli.main(arguments, "graphopt", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        click.echo("Interrupted.", err=True)
        return _INTERRUPTED


def run() -> None:
    stop_on_signals()
    status = main()
    sys.stdout.flush()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # TensorFlow logs while it shuts down, too.
    deadlines = sys.modules.get("graphopt.workers.deadlines")
    if status == _INTERRUPTED or (deadlines and deadlines.is_any_running()):
        exit_now(status)
    sys.exit(status)
