"""Every pass that can be named: built in, a target's, a plug-in, or registered by hand."""

import importlib
import pkgutil
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from importlib.metadata import entry_points
from typing import Any, NamedTuple, TypeAlias

import graphopt.passes
from graphopt.errors import InputError
from graphopt.rewriting import registry
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.registry import Pass
from graphopt.targets import all_targets

_ENTRY_POINT_GROUP = "graphopt.passes"


PassList: TypeAlias = Iterable[str | PassSpec] | str | PassSpec


class BoundPass(NamedTuple):
    """A pass with checked options."""

    definition: Pass
    options: dict[str, Any]


def resolve(listed: PassList) -> list[BoundPass]:
    """Needs no TensorFlow, so a mistyped name is reported at once."""
    found = [(find_pass(spec.name), spec.options) for spec in specs_of(listed)]
    return [BoundPass(definition, definition.bind(options)) for definition, options in found]


def specs_of(listed: PassList) -> list[PassSpec]:
    each = [listed] if isinstance(listed, str | PassSpec) else listed
    return [PassSpec.parse(given) if isinstance(given, str) else given for given in each]


def catalogue() -> list[Pass]:
    _import_all()
    return [definition for _, definition in sorted(registry.REGISTERED.items())]


def find_pass(name: str) -> Pass:
    _import_all()
    if name not in registry.REGISTERED:
        close = get_close_matches(name, registry.REGISTERED, n=1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise InputError(f"There is no pass named {name}. {hint}`graphopt passes` lists them all.")
    return registry.REGISTERED[name]


@cache
def _import_all() -> None:
    for module in pkgutil.walk_packages(graphopt.passes.__path__, "graphopt.passes."):
        importlib.import_module(module.name)
    all_targets()
    for plug_in in entry_points(group=_ENTRY_POINT_GROUP):
        plug_in.load()
