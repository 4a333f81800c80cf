"""A long-lived worker for each oneDNN setting, which TensorFlow reads once in a process."""

import gc
import logging
import textwrap
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from graphopt.errors import WorkerDiedError
from graphopt.workers.worker import Worker

T = TypeVar("T")

_TIMEOUT_SECONDS = 180
_CALLS_PER_WORKER = 2000  # TensorFlow keeps what it has traced and compiled.


class StageError(Exception):
    """The function raised, hung, or took its process down."""


class InProcess:
    """Has one setting, the process's own, and does not survive an abort."""

    def settings(self, seed: int) -> list[bool | None]:
        """The first builds and rewrites the seed's model."""
        return [None]

    def call(self, setting: bool | None, function: Callable[..., T], *arguments: Any) -> T:
        result, failure = self._attempt(setting, function, arguments)
        if failure:
            raise StageError(failure)
        return result

    def _attempt(self, setting: bool | None, function: Callable, arguments: tuple) -> tuple:
        return _caught(function, arguments)


class Workers(InProcess):
    def __init__(self) -> None:
        self._workers: dict[bool | None, Worker] = {}
        self._calls: dict[bool | None, int] = {}

    def settings(self, seed: int) -> list[bool | None]:
        return [seed % 2 == 1, seed % 2 == 0]

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def _attempt(self, setting: bool | None, function: Callable, arguments: tuple) -> tuple:
        if setting in self._workers and self._calls[setting] >= _CALLS_PER_WORKER:
            self._workers.pop(setting).close()
        if setting not in self._workers:
            self._workers[setting] = Worker({"TF_ENABLE_ONEDNN_OPTS": str(int(bool(setting)))})
            self._workers[setting].send(_prepare)
            self._calls[setting] = 0
        self._calls[setting] += 1
        try:
            worker = self._workers[setting]
            return worker.call(_caught, function, arguments, timeout=_TIMEOUT_SECONDS)
        except WorkerDiedError as error:
            self._workers.pop(setting).close()
            return None, str(error)


def _prepare() -> None:
    logging.disable(logging.ERROR)
    gc.freeze()  # Each collection would scan all of TensorFlow's modules.


def _caught(function: Callable[..., T], arguments: tuple) -> tuple[T | None, str]:
    try:
        return function(*arguments), ""
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = textwrap.shorten(f"{type(error).__name__}: {error}", 400)
        return None, f"{message} ({place.filename}:{place.lineno})"
