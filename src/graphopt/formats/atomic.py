"""Outputs that appear whole or not at all."""

import contextlib
import ctypes
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from graphopt.errors import InputError
from graphopt.formats import keras_files
from graphopt.formats.detect import SAVED_MODEL_FILES, is_version, versions_in
from graphopt.formats.state_files import state_file

_STAGING_PREFIX = ".graphopt-partial-"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_unfinished: set[Path] = set()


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
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    if not force:
        raise InputError(f"{output} already exists. Replace it with --force, or choose another.")
    if target.is_dir() and not any(
        (target / name).exists() for name in (*SAVED_MODEL_FILES, *markers)
    ):
        raise InputError(
            f"{output} is a folder of other files, not a model, so --force does not replace it. "
            "Choose another output."
        )


@contextlib.contextmanager
def staged(output: Path, inputs: Iterable[Path] = (), force: bool = False) -> Iterator[Path]:
    """Yield a path to write to. It becomes `output` unless the block raises.

    Files that are written beside it appear first, if `check_output` lets them.
    """
    target = output.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(target.parent)
        staging = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=target.parent))
        _unfinished.add(staging)
        try:
            with FileLock(staging / "lock"):
                (staging / "new").mkdir()
                draft = staging / "new" / target.name
                yield draft
                _flush(draft.parent)
                companions = [file for file in draft.parent.iterdir() if file != draft]
                for file in companions:
                    check_output(target.with_name(file.name), inputs, force)
                if force and target.exists():
                    state_file(target).unlink(missing_ok=True)  # It is the replaced model's.
                for file in companions:
                    file.replace(target.with_name(file.name))
                _publish(draft, target, staging / "old")
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            _unfinished.discard(staging)
    except OSError as error:
        raise InputError(
            f"Cannot write {output}: {error.strerror or error}. Free some space, or choose "
            "another place with -o."
        ) from error


def write_text(output: Path, text: str) -> None:
    with staged(output) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def discard_unfinished() -> None:
    """For a process that has to exit without unwinding its stack."""
    for staging in list(_unfinished):
        shutil.rmtree(staging, ignore_errors=True)


def _remove_abandoned(folder: Path) -> None:
    """Clear what a killed run left. A live run holds its lock."""
    for draft in folder.glob(f"{_STAGING_PREFIX}*/new"):
        staging = draft.parent
        with contextlib.suppress(Timeout, OSError), FileLock(staging / "lock", timeout=0):
            if not (staging / "old").exists():
                shutil.rmtree(staging, ignore_errors=True)


def _flush(folder: Path) -> None:
    for file in folder.rglob("*"):
        if file.is_file():
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())


def _publish(draft: Path, target: Path, aside: Path) -> None:
    if not target.exists() or not (draft.is_dir() or target.is_dir()):
        draft.replace(target)
    elif not _exchange(draft, target):
        try:
            target.rename(aside)
            draft.rename(target)
        finally:
            if not target.exists():
                aside.rename(target)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, where the system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    if rename is None:
        return False
    return not rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)
