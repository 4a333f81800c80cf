"""A child process that runs functions, so that a crash or a hang costs only that process."""

import contextlib
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol, TypeVar

import psutil

import graphopt.scratch as scratch
from graphopt.errors import GraphoptError, HungError, WorkerDiedError, of_a_run
from graphopt.tfapi import devices
from graphopt.tfapi.importing import import_without_keras
from graphopt.workers import conditions, extensions
from graphopt.workers.deadlines import within

T = TypeVar("T")


class Calling(Protocol):
    """A Worker, or something that keeps one."""

    def call(
        self, function: Callable[..., T], *arguments: Any, timeout: float | None = None
    ) -> T: ...


class Worker(contextlib.AbstractContextManager["Worker"]):
    """Functions and their arguments travel by pickle, so functions must be module-level."""

    def __init__(
        self,
        environment: Mapping[str, str] | None = None,
        imports_tensorflow: bool = True,
        allows_tf32: bool = False,
    ) -> None:
        # A worker ends by being killed, so its temporary files need an owner that outlives it.
        self._folder = scratch.Folder()
        self._log = self._folder.path / "log"
        own = {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(self._folder.path)}
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({os.getpid()})"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**devices.GROWING_MEMORY, **os.environ, **own, **(environment or {})},
            )
        self._unanswered = 0
        hides_gpus = conditions.current().on == "cpu"
        set_up = partial(_set_up_tensorflow, hides_gpus, allows_tf32)
        loaded = extensions.LOADED_LIBRARIES, extensions.LOADED_MODULES
        self.send(_start, set_up if imports_tensorflow else None, *loaded)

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
        except (OSError, ValueError):
            raise self._died() from None
        self._unanswered = 1

    def wait(self, timeout: float | None = None) -> Any:
        if not self._unanswered:
            return None
        replies = self._process.stdout
        assert replies is not None
        try:
            result, error = within(timeout, partial(pickle.load, replies))
        except (EOFError, ValueError, pickle.UnpicklingError):
            raise self._died() from None
        except (HungError, KeyboardInterrupt, SystemExit):
            self._kill()
            raise
        self._unanswered = 0
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        self._kill()
        with contextlib.suppress(OSError), self._process:
            pass
        self._folder.close()

    def _kill(self) -> None:
        if self.is_alive:
            kill_descendants(self._process.pid)
            self._process.kill()
            self._process.wait()
        self._unanswered = 0

    def _died(self) -> WorkerDiedError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)  # It has closed its pipe, and is about to tell its status.
        self._kill()
        status = self._process.returncode
        cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
        lines = self._log.read_bytes().splitlines() if self._log.exists() else []
        fatal = [line for line in lines if re.search(rb"^F|rror\b", line)]
        detail = f": {fatal[-1].decode(errors='replace')[-200:]}" if fatal else ""
        return WorkerDiedError(f"The process crashed ({cause}){detail}")


def kill_descendants(process: int) -> None:
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(process).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()


def _start(set_up: Callable[[], None] | None, libraries: list[str], modules: list[str]) -> None:
    if set_up is not None:
        set_up()
    extensions.load_extensions(libraries, modules)


def _set_up_tensorflow(hides_gpus: bool, allows_tf32: bool) -> None:
    import_without_keras()  # Paid here, so that no measurement includes it.
    devices.allow_tf32(allows_tf32)
    if hides_gpus:
        devices.hide_gpus()


def serve(owner: int) -> None:
    """The child's main loop."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a model prints must not land among the replies.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=[owner], daemon=True).start()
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
            reply = None, of_a_run(error)
        pickle.dump(reply, replies)
        replies.flush()


def _exit_with(owner: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(owner)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    kill_descendants(os.getpid())
    os._exit(1)
