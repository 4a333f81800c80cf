"""The command to try next, with those of this one's options that say how to call the model."""

from __future__ import annotations

import glob
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import click
from click.core import ParameterSource

import graphopt
from graphopt.cli import common

_CARRIED = (
    "inputs shapes signature tags outputs allow_side_effects train on timeout libraries modules"
)
_TAKE_SEVERAL_SHAPES = ("optimize", "advise")


def graphopt_command(name: str, *arguments: object) -> str:
    context = click.get_current_context()
    group = context.find_root().command
    assert isinstance(group, click.Group)
    taken = {parameter.name for parameter in group.commands[name].params} & {*_CARRIED.split()}
    if name in ("rewrite", "optimize") and isinstance(model := arguments[0], Path):
        arguments += _vacant_output(model)
    return shell_line("graphopt", name, *arguments, *_given(context, taken, name))


def version_read(given: Path, result: graphopt.Model) -> Path:
    """A folder of versions may have gained a newer one meanwhile."""
    return given / result.source.name if result.source.parent == given.resolve() else given


def same_command(model: Path, **changes: object) -> str:
    """This run's own, with other values for some options. None leaves one out."""
    context = click.get_current_context()
    parameters, name = context.command.params, str(context.command.name)
    kept = {p.name for p in parameters if isinstance(p, click.Option)} - {*changes}
    changed = [
        f"--{key}" if value is True else f"--{key}={value}"
        for key, value in changes.items()
        if value
    ]
    return shell_line("graphopt", name, model, *_given(context, kept, name), *changed)


def shell_line(*parts: object) -> str:
    words = [
        os.path.join(os.curdir, p) if isinstance(p, Path) and str(p).startswith("-") else str(p)
        for p in parts
    ]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def _vacant_output(model: Path) -> tuple[object, ...]:
    """Nothing while the default is free. A result may get any target's extension."""
    endings = ("optimized", *(f"optimized-{number}" for number in range(2, 1000)))
    for path in (common.beside(model, ending) for ending in endings):
        if not path.exists() and not any(path.parent.glob(f"{glob.escape(path.name)}.*")):
            return () if path == common.beside(model) else ("-o", path)
    return ()


def _given(context: click.Context, names: set[str], command: str) -> Iterator[object]:
    for option in context.command.params:
        name = str(option.name)
        if name not in names or context.get_parameter_source(name) is ParameterSource.DEFAULT:
            continue
        value, flag = context.params[name], max(option.opts, key=len)
        if name == "shapes" and command not in _TAKE_SEVERAL_SHAPES:
            value = {shape.rpartition("=")[0]: shape for shape in reversed(value)}.values()
        for each in value if option.multiple else [value]:
            yield from [flag] if isinstance(each, bool) else [flag, each]
