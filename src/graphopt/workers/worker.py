"""A child process that runs functions, so that a crash or a hang costs only that process."""

import contextlib
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

from graphopt.errors import GraphoptError, RunError, summarise
from graphopt.tfapi.importing import import_without_keras
from graphopt.workers import extensions

T = TypeVar("T")


class WorkerDiedError(RunError):
    """The process crashed or ran out of time. The Worker cannot be used again."""


class Calling(Protocol):
    """A Worker, or something that keeps one."""

    def call(
        self, function: Callable[..., T], *arguments: Any, timeout: float | None = None
    ) -> T: ...


class Worker(contextlib.AbstractContextManager["Worker"]):
    """Functions and their arguments travel by pickle, so functions must be module-level."""

    def __init__(
        self, environment: Mapping[str, str] | None = None, imports_tensorflow: bool = True
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the worker)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(environment or {})},
        )
        self._unanswered = 0
        self.send(
            _start, imports_tensorflow, extensions.LOADED_LIBRARIES, extensions.LOADED_MODULES
        )

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def is_idle(self) -> bool:
        """False while a reply is due, as after an interrupted call."""
        return self.is_alive and not self._unanswered

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        self.wait(timeout)
        self.send(function, *arguments)
        result: T = self.wait(timeout)
        return result

    def send(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Start a call without waiting for it. `wait` gives its result."""
        self.wait()
        assert self._process.stdin is not None
        try:
            pickle.dump((function, arguments), self._process.stdin)
            self._process.stdin.flush()
        except (BrokenPipeError, ValueError):
            raise self._died() from None
        self._unanswered = 1

    def wait(self, timeout: float | None = None) -> Any:
        if not self._unanswered:
            return None
        replies = self._process.stdout
        assert replies is not None
        if timeout is not None and not select.select([replies], [], [], max(timeout, 0))[0]:
            self._process.kill()
            self._process.wait()
            self._unanswered = 0
            raise WorkerDiedError(f"It did not finish in {timeout:.0f} s")
        try:
            result, error = pickle.load(replies)
        except (EOFError, pickle.UnpicklingError):
            raise self._died() from None
        self._unanswered = 0
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        if self._log.closed:
            return
        self._process.kill()
        with contextlib.suppress(BrokenPipeError), self._process, self._log:
            pass

    def _died(self) -> WorkerDiedError:
        self._unanswered = 0
        status = self._process.wait()
        cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
        lines = [] if self._log.closed else os.pread(self._log.fileno(), 1 << 24, 0).splitlines()
        fatal = [line for line in lines if line.startswith(b"F") or b"rror" in line]
        detail = f": {fatal[-1].decode(errors='replace')[-200:]}" if fatal else ""
        return WorkerDiedError(f"The process crashed ({cause}){detail}")


def _start(imports_tensorflow: bool, libraries: list[str], modules: list[str]) -> None:
    if imports_tensorflow:
        import_without_keras()  # Paid here, so that no measurement includes it.
    extensions.load_extensions(libraries, modules)


def serve() -> None:
    """The child's main loop."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a model prints must not land among the replies.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    while True:
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)
        reply: tuple[Any, Exception | None]
        try:
            reply = function(*arguments), None
        except GraphoptError as error:
            reply = None, error
        except Exception as error:
            reply = None, RunError(summarise(error))
        pickle.dump(reply, replies)
        replies.flush()


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
