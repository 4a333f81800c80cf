"""Where models run and how long a call may take, for all the work behind one public function."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar, get_args

import graphopt.scratch as scratch
from graphopt.errors import InputError
from graphopt.limits import MIB
from graphopt.tfapi import devices

P = ParamSpec("P")
T = TypeVar("T")
On: TypeAlias = Literal["cpu", "gpu"]

_PATIENCE, _LEAST_PATIENCE, _LONGEST_SECONDS = 45.0, 10.0, 900.0
_COMPILING = 4


@dataclass(frozen=True)
class Conditions:
    on: On | None = None
    timeout: float | None = None
    patience: float = _PATIENCE
    """Without a timeout, a call gets these seconds and one more for each MiB of its model."""

    def call_seconds(self, model_bytes: int) -> float:
        return self.timeout or min(self.patience + model_bytes / MIB, _LONGEST_SECONDS)

    @property
    def longest_seconds(self) -> float:
        """For work that calls a model on many examples."""
        return max(_LONGEST_SECONDS, self.timeout or 0)

    def compile_seconds(self, model_bytes: int) -> float:
        """For work that is likely to end, however long a compiler takes over it."""
        return max(_COMPILING * Conditions().call_seconds(model_bytes), self.timeout or 0)


_current = ContextVar("conditions", default=Conditions())  # noqa: B039 (it is frozen)
current = _current.get


def device() -> On:
    """As TensorFlow does, it takes a GPU where there is one."""
    return current().on or ("gpu" if devices.has_gpu() else "cpu")


@contextlib.contextmanager
def changed(**changes: Any) -> Iterator[None]:
    token = _current.set(replace(current(), **changes))
    try:
        yield
    finally:
        _current.reset(token)


def impatient(budget: float) -> contextlib.AbstractContextManager[None]:
    return changed(patience=min(max(budget, _LEAST_PATIENCE), _PATIENCE))


def conditioned(function: Callable[P, T]) -> Callable[P, T]:
    """For a public function: its `on` and `timeout` hold until it returns."""

    @functools.wraps(function)
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        given: dict[str, Any] = {key: options.get(key) for key in ("on", "timeout")}
        for name, value in devices.GROWING_MEMORY.items():
            os.environ.setdefault(name, value)  # Folding a constant opens the GPU here too.
        _check(**given)
        try:
            with changed(**given):
                return function(*arguments, **options)
        except Exception as error:
            scratch.raise_if_full(error)
            raise

    return run


def _check(on: str | None, timeout: float | None) -> None:
    if on not in (None, *get_args(On)):
        raise InputError(f"Cannot run on {on}. Choose cpu or gpu.")
    if on == "gpu" and not devices.has_gpu():
        raise InputError(
            "TensorFlow sees no GPU here. Leave out --on, or check the driver, "
            "CUDA_VISIBLE_DEVICES and that this TensorFlow is built for a GPU."
        )
    if timeout is not None and not timeout > 0:
        raise InputError(f"The timeout is {timeout}. Give a positive number of seconds.")
