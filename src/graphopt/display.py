"""Lets a result show itself, in a notebook or through `print`, as its command shows it."""

import importlib
from typing import Any


class Displayed:
    """A mixin. `report/notebook.py` says how each kind of result looks."""

    def __str__(self) -> str:
        return str(_notebook().as_text(self))

    def _repr_html_(self) -> str:
        return str(_notebook().as_html(self))


def _notebook() -> Any:
    # Reports lie above the results that they show, and load only when somebody looks.
    return importlib.import_module("graphopt.report.notebook")
