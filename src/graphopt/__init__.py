"""Rewrites TensorFlow graphs, proves that they still compute the same, and times them."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from graphopt.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # The library loads on first use, so that `graphopt --help` is instant.
    api = importlib.import_module("graphopt.api")
    if name == "__all__" or name in getattr(api, "__all__", ()):
        return getattr(api, name)
    raise AttributeError(f"module 'graphopt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(["__version__", *__getattr__("__all__")])
