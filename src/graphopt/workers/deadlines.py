"""Gives up waiting for a function that may never return."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from graphopt.errors import HungError

T = TypeVar("T")
_THREAD = "graphopt-call"


def started(function: Callable[[], T]) -> Future[T]:
    """In a thread that has the caller's context and, unlike a pool's, does not delay the exit."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[run], name=_THREAD, daemon=True).start()
    return outcome


def within(seconds: float | None, function: Callable[[], T]) -> T:
    """Raises HungError. The function then runs on, unless the caller has a way to stop it."""
    if seconds is None:
        return function()
    if not wait([outcome := started(function)], min(max(seconds, 0), threading.TIMEOUT_MAX)).done:
        raise HungError(f"It did not finish in {seconds:.3g} s")
    return outcome.result()


def is_any_running() -> bool:
    return any(thread.name == _THREAD for thread in threading.enumerate())
