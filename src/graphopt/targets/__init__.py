"""Where a model may run. Each package here registers its targets by being imported."""

import importlib
import pkgutil
from functools import cache

from graphopt.errors import InputError
from graphopt.targets.target import REGISTERED, Command, Target, register_target

__all__ = ["Target", "all_targets", "find_target", "register_target"]


def all_targets(command: Command | None = None) -> list[Target]:
    """Those that the command takes. TensorFlow's own come first."""
    _import_all()
    found = [t for t in REGISTERED.values() if command is None or command in t.commands]
    return sorted(found, key=lambda target: (target.converts, target.name))


def find_target(name: str, command: Command, *other_choices: str) -> Target:
    choices = {target.name: target for target in all_targets(command)}
    if name not in choices:
        listed = ", ".join([*choices, *other_choices])
        raise InputError(f"There is no target {name}. Choose from: {listed}.")
    return choices[name]


@cache
def _import_all() -> None:
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
