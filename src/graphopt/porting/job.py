"""A converter's process, and the time that it has left."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from graphopt.errors import CheckError, RunError
from graphopt.measure.worker import Worker

T = TypeVar("T")


class ConversionError(CheckError):
    """The model cannot be taken to the target. Nothing was written."""


class Job:
    def __init__(self, converter: str, worker: Worker, timeout: float | None) -> None:
        self._converter, self._worker = converter, worker
        self._deadline = None if timeout is None else time.monotonic() + timeout

    @property
    def seconds_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return self._worker.call(function, *arguments, timeout=self.seconds_left)
        except RunError as error:
            raise ConversionError(f"{self._converter} failed: {error}.") from error
