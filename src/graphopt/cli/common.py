"""What the commands share: options, error handling and exit codes."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

import graphopt
from graphopt.errors import (
    BugError,
    CheckError,
    GraphoptError,
    InputError,
    PassError,
    UnrunnableError,
    as_bug,
    summarise,
)

if TYPE_CHECKING:
    from graphopt.cli.terminal import Terminal as Terminal
    from graphopt.measure.request import CallOptions as CallOptions
    from graphopt.targets.target import Command

Body: TypeAlias = Callable[..., int | None]

CHECK_FAILED = 1
BAD_INPUT = 2

_REPORT_IT = "Run again with --verbose, and report the traceback."

PATH = click.Path(path_type=Path, readable=False)
_NOT_NEGATIVE = click.FloatRange(min=0)
_CALL_OPTIONS = (
    "inputs",
    "shapes",
    "signature",
    "tags",
    "outputs",
    "allow_side_effects",
    "train",
    "on",
    "timeout",
)


class TargetName(click.ParamType):
    """The library checks it, since --import may yet add a target."""

    name = "target"

    def __init__(self, command: Command, *others: str) -> None:
        self._command, self._others = command, others

    @property
    def choices(self) -> list[str]:
        from graphopt.targets import all_targets

        return [*(target.name for target in all_targets(self._command)), *self._others]

    def get_metavar(self, *_: Any, **__: Any) -> str:
        return f"[{'|'.join(self.choices)}]"


def options(*decorators: Callable[[Body], Body]) -> Callable[[Body], Body]:
    """Several click options as one decorator, in the order that --help lists them."""
    return lambda body: functools.reduce(lambda f, add: add(f), reversed(decorators), body)


def handled(body: Body) -> Body:
    """The innermost decorator of a command. Passes a Terminal first, and sets the exit code."""

    @options(
        click.option(
            "--load-library", "libraries", multiple=True, metavar="FILE", help="Load an op library."
        ),
        click.option(
            "--import",
            "modules",
            multiple=True,
            metavar="MODULE",
            help="Import a module or .py file that registers ops or passes.",
        ),
        click.option("--json", "as_json", is_flag=True, help="Print only JSON on stdout."),
        click.option("-v", "--verbose", is_flag=True, help="Show TensorFlow's log and tracebacks."),
    )
    @functools.wraps(body)
    def run(
        libraries: list[str], modules: list[str], as_json: bool, verbose: bool, **given: Any
    ) -> int:
        import graphopt.scratch as scratch
        from graphopt.cli.terminal import terminal

        with terminal(as_json, verbose) as ui:
            try:
                with contextlib.suppress(OSError):  # A command that needs the folder says so.
                    scratch.remove_abandoned()
                if libraries or modules:
                    from graphopt.workers.extensions import load_extensions

                    load_extensions(libraries, modules)
                return body(ui, **given) or 0
            except BrokenPipeError:
                raise
            except Exception as error:
                return _report(ui, error, verbose)

    return run


def _report(ui: Terminal, error: Exception, verbose: bool) -> int:
    if verbose:
        import traceback

        traceback.print_exception(error)
    message = str(error)
    if isinstance(error, MemoryError):
        message = "The machine ran out of memory. Use smaller inputs."
    elif isinstance(error, OSError):
        message = f"{error}. Check the path, its permissions and the free space."
    elif isinstance(error, ImportError):
        message = (
            f"A package is missing or does not fit the others: {summarise(error)}. Install "
            "graphopt into this environment again; `pip check` lists the conflicts."
        )
    elif isinstance(error, PassError):
        message = f"{message} This is a bug in that pass, not in the model. Leave the pass out."
    elif isinstance(error, BugError):
        message = f"{message}. {_REPORT_IT}"
    elif not isinstance(error, GraphoptError):
        message = f"{_whose_bug(error)}. {_REPORT_IT}"
    flags = [flag for option in click.get_current_context().command.params for flag in option.opts]
    if isinstance(error, UnrunnableError | MemoryError) and "--no-verify" in flags:
        message += " Or skip the run with --no-verify."
    ui.fail(message)
    ui.emit({"ok": False, "error": message})
    return CHECK_FAILED if isinstance(error, CheckError) else BAD_INPUT


def _whose_bug(error: Exception) -> str:
    from graphopt.workers.extensions import file_behind

    file = file_behind(error)
    return (
        f"{file} failed with {type(error).__name__}: {summarise(error)}" if file else as_bug(error)
    )


def calling(body: Body) -> Body:
    """Below `handled`: adds the options that say how to call a model, and passes them as `call`."""

    @options(
        file_option("--inputs", "Feeds, by input or tensor name.", "FILE.npz"),
        click.option(
            "--shape", "shapes", multiple=True, metavar="NAME=1,224,224,3", help="An input's shape."
        ),
        click.option("--signature", metavar="NAME", help="The signature to call."),
        click.option("--tags", metavar="A,B", help="The MetaGraph to use."),
        click.option("--outputs", metavar="A,B", help="A GraphDef's fetches and ops to keep."),
        click.option(
            "--allow-side-effects", is_flag=True, help="Run ops that write files or call Python."
        ),
    )
    @functools.wraps(body)
    def run(ui: Terminal, **given: Any) -> int | None:
        call = {name: given.pop(name) for name in _CALL_OPTIONS if name in given}
        call |= {"shapes": _shape_sets(call["shapes"]), "progress": ui.progress}
        return body(ui, call=call, **given)

    return run


def _shape_sets(given: list[str]) -> list[dict[str, str]]:
    """The nth shape of each input belong together. An input with one shape keeps it in all."""
    by_name: dict[str, list[str]] = {}
    for item in given:
        name, equals, shape = item.rpartition("=")
        if not equals or not name:
            raise InputError(f"Cannot read --shape {item}. Write --shape NAME=1,224,224,3.")
        by_name.setdefault(name, []).append(shape)
    count = max(map(len, by_name.values()), default=0)
    for name, shapes in by_name.items():
        if len(shapes) not in (1, count):
            raise InputError(
                f"--shape gives {name} {len(shapes)} shapes and another input {count}. Give each "
                f"input one shape, or {count}."
            )
    return [{name: s[index % len(s)] for name, s in by_name.items()} for index in range(count)]


writing = options(
    click.option("-o", "--output", type=PATH, help="Where to write. Default: beside the input."),
    click.option("--force", is_flag=True, help="Replace an existing output."),
)

train_option = click.option(
    "--train", is_flag=True, help="Cover the forward and the backward pass."
)
"""Above `handled`. `calling` puts it into `call`."""

running = options(
    click.option(
        "--on",
        type=click.Choice(["cpu", "gpu"]),
        help="Where TensorFlow runs the model.  [default: a GPU, if it sees one]",
    ),
    click.option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="When a call counts as hung.  [default: 45, and 1 for each MiB of the model]",
    ),
)
"""As `train_option`."""

tolerance_option = click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="T",
    help="Allowed error, as a share of each output's scale.  [default: 1e-4]",
)


checking = options(
    click.option(
        "--no-verify",
        "verify",
        is_flag=True,
        callback=lambda _, __, skips: not skips,
        help="Write the result without running it.",
    ),
    tolerance_option,
)


def seconds_option(
    name: str, help_text: str, default: float | None = None, kind: Any = _NOT_NEGATIVE
) -> Callable[[Body], Body]:
    return click.option(
        name, type=kind, default=default, show_default=True, metavar="SECONDS", help=help_text
    )


def file_option(name: str, help_text: str, metavar: str = "FILE") -> Callable[[Body], Body]:
    return click.option(name, type=PATH, metavar=metavar, help=help_text)


guarding = options(
    file_option("--data", "Many examples, by input name, to measure --metric on.", "FILE.npz"),
    click.option(
        "--metric",
        metavar="NAME",
        help="top1, accuracy, cosine, tokens, error, or FILE.py:function. NAME:OUTPUT reads one "
        "output.  [default: error]",
    ),
    click.option("--labels", metavar="KEY", help="The array of --data that holds the labels."),
    click.option(
        "--max-drop", type=_NOT_NEGATIVE, metavar="D", help="The limit, in the metric's units."
    ),
)

html_option = file_option("--html", "Also write a self-contained page.")


def pass_option(help_text: str) -> Callable[[Body], Body]:
    metavar = "NAME[:KEY=VALUE,...]"
    return click.option("-p", "--pass", "passes", multiple=True, metavar=metavar, help=help_text)


def with_recipe(file: Path | None, passes: list[str]) -> graphopt.Recipe:
    recipe = graphopt.Recipe(()) if file is None else graphopt.Recipe.load(file)
    return dataclasses.replace(
        recipe, passes=(*recipe.passes, *map(graphopt.PassSpec.parse, passes))
    )


def beside(model: Path, ending: str = "optimized") -> Path:
    """The default output: a sibling of the model's file or folder."""
    from graphopt.formats import keras_files

    path = model.resolve() if model.name in ("", "..") else model
    if path.name in ("saved_model.pb", "saved_model.pbtxt"):
        path = path.resolve().parent
    if path.is_dir():
        return path.with_name(f"{path.name}-{ending}")
    if path.suffix in keras_files.SUFFIXES or keras_files.keras_suffix(path):
        return path.with_name(f"{path.stem}-{ending}")  # It becomes a SavedModel folder.
    return path.with_name(f"{path.stem}-{ending}{path.suffix}")


def check_page(page: Path | None, models: Iterable[Path]) -> None:
    """Before the work starts. A page may replace an earlier one, but no part of a model."""
    if page is None:
        return
    if page.is_dir():
        raise InputError(f"{page} is a folder. Name a file to write.")
    for model in (path.resolve() for path in models):
        is_inner = model.name in ("saved_model.pb", "saved_model.pbtxt")
        if page.resolve().is_relative_to(model.parent if is_inner else model):
            raise InputError(f"Writing {page} would change the model. Choose another file.")
    from graphopt.formats.atomic import check_writable

    check_writable(page)
