"""Outputs that appear whole or not at all."""

import contextlib
import ctypes
import os
import sys
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import graphopt.scratch as scratch
from graphopt.errors import InputError
from graphopt.formats import keras_files
from graphopt.formats.detect import SAVED_MODEL_FILES, is_version, versions_in
from graphopt.formats.state_files import state_file

_AT_FDCWD, _RENAME_NOREPLACE, _RENAME_EXCHANGE = -100, 1, 2


def check_output(
    output: Path, inputs: Iterable[Path], force: bool, markers: Iterable[str] = ()
) -> None:
    """Refuse an output that would change an input or destroy something unasked.

    A folder counts as a model if it is a SavedModel, or holds a file named in `markers`.
    """
    target = output.resolve()
    for source in (path.resolve() for path in inputs):
        if target == source or (target.exists() and source.exists() and target.samefile(source)):
            raise InputError(f"The output {output} is the input itself. Choose another with -o.")
        is_new_version = target.parent == source and is_version(target) and not target.exists()
        if target.is_relative_to(source) and not (is_new_version and versions_in(source)):
            raise InputError(f"The output {output} lies inside the input. Choose another with -o.")
        if source.is_relative_to(target):
            raise InputError(f"The output {output} contains the input. Choose another with -o.")
    if target.suffix in keras_files.SUFFIXES:
        raise InputError(
            f"The result is a graph, not a Keras file like {output}. Name a folder with -o."
        )
    check_writable(output)
    if _is_vacant(target):
        return
    if not force:
        raise _taken(output)
    if target.is_dir() and not any(
        (target / name).exists() for name in (*SAVED_MODEL_FILES, *markers)
    ):
        raise InputError(
            f"{output} is a folder of other files, not a model, so --force does not replace it. "
            "Choose another output."
        )


def check_writable(output: Path) -> None:
    """Before the work starts. Only an attempt tells, given mounts, quotas and access lists."""
    try:
        nearest = next(folder for folder in output.resolve().parents if folder.exists())
        (probe := nearest / f".graphopt-{uuid.uuid4().hex}").mkdir()
        probe.rmdir()
    except OSError as error:
        raise scratch.cannot_write(output, error) from error


@contextlib.contextmanager
def staged(output: Path, inputs: Iterable[Path] = (), force: bool = False) -> Iterator[Path]:
    """Yield a path to write to. It becomes `output` unless the block raises.

    Without `force`, whatever has appeared there meanwhile stays. Files that are written beside
    the draft appear first, if `check_output` lets them.
    """
    target = output.resolve()
    with scratch.Folder(output) as folder:
        yield (draft := folder / target.name)
        _flush(folder)
        if not force and not _is_vacant(target):
            raise _taken(output)
        companions = [file for file in folder.iterdir() if file != draft]
        for file in companions:
            check_output(target.with_name(file.name), inputs, force)
        if force and target.exists():
            state_file(target).unlink(missing_ok=True)  # It is the replaced model's.
        for file in (*companions, draft):
            (_replace if force else _create)(file, target.with_name(file.name))


@contextlib.contextmanager
def rewritten(output: Path) -> Iterator[Path]:
    """As `staged`, for a report or another single file that may replace an earlier one."""
    with scratch.Folder(output) as folder:
        yield (draft := folder / "draft")
        _flush(folder)
        draft.replace(output.resolve())


def write_text(output: Path, text: str) -> None:
    with rewritten(output) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def _is_vacant(target: Path) -> bool:
    return not target.exists() or (target.is_dir() and not any(target.iterdir()))


def _taken(output: Path) -> InputError:
    return InputError(f"{output} already exists. Replace it with --force, or choose another.")


def _flush(folder: Path) -> None:
    for file in folder.rglob("*"):
        if file.is_file():
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())


def _create(draft: Path, target: Path) -> None:
    with contextlib.suppress(OSError):
        target.rmdir()
    if _renamed(draft, target, _RENAME_NOREPLACE):
        return
    if target.exists():
        raise _taken(target)
    draft.rename(target)


def _replace(draft: Path, target: Path) -> None:
    aside = draft.parent.with_name(scratch.ASIDE)
    if not target.exists() or not (draft.is_dir() or target.is_dir()):
        draft.replace(target)
    elif not _renamed(draft, target, _RENAME_EXCHANGE):
        try:
            target.rename(aside)
            draft.rename(target)
        finally:
            if aside.exists():
                aside.rename(draft if target.exists() else target)


def _renamed(first: Path, second: Path, flag: int) -> bool:
    """In one step, where the system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None:
        return False
    return not rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), flag)
