"""Folders for unfinished work. A live run holds a lock in each, so a killed one's can be told."""

import contextlib
import errno
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import NamedTuple

from filelock import BaseFileLock, FileLock, Timeout

from graphopt.errors import InputError
from graphopt.limits import MIB

_TEMPORARY, _BESIDE_OUTPUT = "graphopt-scratch-", ".graphopt-partial-"
_WORK = "new"
ASIDE = "old"
"""Beside a folder's `path`: an output that is being replaced. No other run removes it."""
_NO_ROOM = {
    errno.ENOSPC: "No space left on device",
    errno.EDQUOT: "Disk quota exceeded",
    errno.EFBIG: "File too large",
}


class CannotWriteError(InputError):
    """It names the place that is full or closed."""


class _Held(NamedTuple):
    lock: BaseFileLock
    process: int
    output: Path | None


_held: dict[Path, _Held] = {}


class Folder(contextlib.AbstractContextManager[Path]):
    """In the temporary directory, or beside `output`. It lasts no longer than this object."""

    def __init__(self, output: Path | None = None) -> None:
        self._output = output
        try:
            parent, prefix = _place(output)
            parent.mkdir(parents=True, exist_ok=True)
            remove_abandoned(output)
            root = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
            _held[root] = _Held(FileLock(root / "lock", thread_local=False), os.getpid(), output)
            weakref.finalize(self, _release, root)
            _held[root].lock.acquire()
            self.path = root / _WORK
            self.path.mkdir()
        except OSError as error:
            raise cannot_write(output, error) from error

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        try:
            raise_if_full(error, self._output)
            if self._output is not None and isinstance(error, OSError):
                raise cannot_write(_culprit(error, self._output), error) from error
        finally:
            self.close()

    def close(self) -> None:
        _release(self.path.parent)


def raise_if_full(error: BaseException | None, likeliest: Path | None = None) -> None:
    """Runtimes and workers pass the system's error on as text."""
    if isinstance(error, CannotWriteError):
        raise error
    for number, words in _NO_ROOM.items() if isinstance(error, Exception) else ():
        if error is not None and (getattr(error, "errno", None) == number or words in str(error)):
            raise cannot_write(_culprit(error, likeliest), OSError(number, words)) from error


def cannot_write(output: Path | None, error: OSError) -> CannotWriteError:
    cause = error.strerror or error
    if output is None:
        place = f" {tempfile.tempdir}" if tempfile.tempdir else ""
        return CannotWriteError(
            f"Cannot write to the temporary directory{place}: {cause}. Free some space there, or "
            "set TMPDIR to another folder."
        )
    remedy = "Free some space, or choose" if error.errno in _NO_ROOM else "Choose"
    return CannotWriteError(f"Cannot write {output}: {cause}. {remedy} another place.")


def remove_abandoned(output: Path | None = None) -> None:
    """Clears what killed runs left in the temporary directory, or beside `output`."""
    parent, prefix = _place(output)
    for root in {work.parent for work in parent.glob(f"{prefix}*/{_WORK}")} - {*_held}:
        with contextlib.suppress(Timeout, OSError):
            with FileLock(root / "lock", timeout=0):
                pass  # Windows removes no file that is open.
            _remove(root)


def release_all() -> None:
    """For a process that has to exit without unwinding its stack."""
    for root in list(_held):
        _release(root)


def _place(output: Path | None) -> tuple[Path, str]:
    if output is None:
        return Path(tempfile.gettempdir()).resolve(), _TEMPORARY
    return output.resolve().parent, _BESIDE_OUTPUT


def _culprit(error: BaseException, likeliest: Path | None) -> Path | None:
    """The output whose folder the error names, or whose disk is full. None stands for TMPDIR."""
    written = getattr(error, "filename2", None) or getattr(error, "filename", None) or error
    held = dict(_held)
    named = [each.output for root, each in held.items() if root.name in str(written)]
    if named or _TEMPORARY in str(written):
        return next(iter(named), None)
    outputs = [likeliest, None, *(each.output for each in held.values())]
    return next(
        (each for each in outputs if shutil.disk_usage(_place(each)[0]).free < MIB), likeliest
    )


def _release(root: Path) -> None:
    if (held := _held.pop(root, None)) is not None and held.process == os.getpid():
        held.lock.release(force=True)
        _remove(root)


def _remove(root: Path) -> None:
    if not (root / ASIDE).exists():
        shutil.rmtree(root, ignore_errors=True)
