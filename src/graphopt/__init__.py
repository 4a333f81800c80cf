"""Rewrites TensorFlow graphs, proves that they still compute the same, and times them."""

from typing import TYPE_CHECKING, Any

from graphopt.version import __version__ as __version__

if TYPE_CHECKING:
    from graphopt.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # The library loads on first use, so that `graphopt --help` is instant.
    import graphopt.api as api
    import graphopt.report.views  # noqa: F401 (it gives the results their looks)

    if name == "__all__" or name in getattr(api, "__all__", ()):
        return getattr(api, name)
    raise AttributeError(f"module 'graphopt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(["__version__", *__getattr__("__all__")])
