"""What `accelerate` takes: things that give a ConcreteFunction for each call."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from graphopt.tfapi import concrete
from graphopt.tfapi.lazy import tf


class Call(NamedTuple):
    function: Any
    """The original's ConcreteFunction for these arguments."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    finish: Callable[[Any], Any] = lambda outputs: outputs
    """Turns what the function returns into what the user's call does."""


class Source(Protocol):
    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        """None when only the original itself can serve the call."""

    def run_original(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


class FunctionSource:
    """A `tf.function` keeps its own rules for when to trace again."""

    def __init__(self, function: Any) -> None:
        self._is_concrete = isinstance(function, tf.types.experimental.ConcreteFunction)
        is_traceable = self._is_concrete or hasattr(function, "get_concrete_function")
        self._function = function if is_traceable else tf.function(function)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        if self._is_concrete:
            return Call(self._function, args, kwargs)
        traced = self._function.get_concrete_function(*args, **kwargs)
        return Call(traced, *concrete.with_defaults(self._function, args, kwargs))

    def run_original(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._function(*args, **kwargs)
