"""How results and names are shown: in a notebook or through `print` as by their command."""

from collections.abc import Callable
from typing import ClassVar


class Displayed:
    """A mixin. `report/views.py` lies above the results, and fills in how they look."""

    views: ClassVar[dict[str, Callable[[object], str]]] = {}

    def __str__(self) -> str:
        return self.views.get("text", repr)(self)

    def _repr_html_(self) -> str | None:
        return self.views["html"](self) if self.views else None


def printable(text: str) -> str:
    """Control characters are spelled out, since a terminal obeys them and XML refuses them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
