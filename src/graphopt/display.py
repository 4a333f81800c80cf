"""Lets a result show itself, in a notebook or through `print`, as its command shows it."""

from collections.abc import Callable
from typing import ClassVar


class Displayed:
    """A mixin. `report/views.py` lies above the results, and fills in how they look."""

    views: ClassVar[dict[str, Callable[[object], str]]] = {}

    def __str__(self) -> str:
        return self.views.get("text", repr)(self)

    def _repr_html_(self) -> str | None:
        return self.views["html"](self) if self.views else None
