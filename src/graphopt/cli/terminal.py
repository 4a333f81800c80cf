"""The user's streams, kept apart from what TensorFlow prints."""

import contextlib
import faulthandler
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TextIO

from rich.console import Console, RenderableType
from rich.status import Status

from graphopt.report.json_values import as_json, fields_of
from graphopt.report.text import line
from graphopt.report.views import view_of

JSON_VERSION = 1
_QUIET_SECONDS = 10
_PIPE_WIDTH = 160


class Terminal:
    def __init__(self, out: TextIO, errors: TextIO, prints_json: bool) -> None:
        self._out = out
        self._prints_json = prints_json
        self._console = Console(file=out, width=None if out.isatty() else _PIPE_WIDTH)
        self._errors = Console(file=errors)
        self._status: Status | None = None
        self._started, self._quiet_seconds = time.monotonic(), float(_QUIET_SECONDS)

    def progress(self, step: str) -> None:
        """A spinner on a terminal. A log gets a line each time that the time spent has doubled."""
        if self._errors.is_terminal:
            self._status = self._status or self._errors.status(line(step))
            self._status.update(line(step))
            self._status.start()
        elif (spent := time.monotonic() - self._started) > self._quiet_seconds:
            self._quiet_seconds = 2 * spent
            self._errors.print(line(f"{step}..."), soft_wrap=True)

    def show(self, parts: Iterable[RenderableType]) -> None:
        """Text for people. With --json it is left out."""
        self.stop_progress()
        for part in () if self._prints_json else parts:
            self._console.print(part, soft_wrap=hasattr(part, "plain"))

    def suggest(self, command: str) -> None:
        self.show([line(f"Next: {command}")])

    def emit(self, document: Mapping[str, Any]) -> None:
        """The command's one JSON document. Without --json it is left out."""
        self.stop_progress()
        if self._prints_json:
            strict = as_json({"version": JSON_VERSION, "ok": True, **document})
            print(json.dumps(strict, indent=2, default=str), file=self._out)

    def present(self, result: object, **more: Any) -> None:
        """A result in its usual forms. `more` joins its JSON."""
        self.show(view_of(result))
        self.emit(fields_of(result) | more)

    def fail(self, message: str) -> None:
        self.stop_progress()
        self._errors.print(line(f"Error: {message}", "red"), soft_wrap=True)

    def stop_progress(self) -> None:
        if self._status is not None:
            self._status.stop()


@contextlib.contextmanager
def terminal(prints_json: bool, verbose: bool) -> Iterator[Terminal]:
    """TensorFlow's C++ writes straight to descriptors 1 and 2, so those are what gets moved."""
    with contextlib.ExitStack() as stack:
        out, errors = (
            stack.enter_context(open(os.dup(number), "w", errors="backslashreplace", buffering=1))
            for number in (1, 2)
        )
        noise = errors if verbose else stack.enter_context(open(os.devnull, "w"))
        for number, own in ((1, out), (2, errors)):
            os.dup2(noise.fileno(), number)
            stack.callback(os.dup2, own.fileno(), number)
        stack.callback(sys.stdout.flush)
        if not faulthandler.is_enabled():
            faulthandler.enable(errors, all_threads=False)  # A crash must not be silent.
            stack.callback(faulthandler.disable)
        result = Terminal(out, errors, prints_json)
        stack.callback(result.stop_progress)
        yield result
