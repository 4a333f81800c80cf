"""The built-in passes. A module here registers its pass by being imported."""

import importlib
import pkgutil
from functools import cache
from importlib.metadata import entry_points

from graphopt.rewriting.registry import REGISTERED, Pass, lookup

_ENTRY_POINT_GROUP = "graphopt.passes"


def catalogue() -> list[Pass]:
    """Every pass that can be named: built in, installed as a plug-in, or registered by hand."""
    _import_all()
    return [REGISTERED[name] for name in sorted(REGISTERED)]


def find_pass(name: str) -> Pass:
    _import_all()
    return lookup(name)


@cache
def _import_all() -> None:
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    for plug_in in entry_points(group=_ENTRY_POINT_GROUP):
        plug_in.load()
