"""The passes that can be named."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

from graphopt.errors import InputError, PassError
from graphopt.rewriting.options import Option, declared_options
from graphopt.rewriting.place import UNDECLARED, Place, Stage
from graphopt.rewriting.results import Fidelity, Use

PassFunction = TypeVar("PassFunction", bound=Callable[..., None])

SKIP_SITES = "skip_sites"
"""Every pass takes this option: kinds of site to leave alone, joined by `+`."""
TIMED_ONLY = "timed_only"
"""And this one: whether to change only the copy that branch-on-shape has made."""


@dataclass(frozen=True)
class Pass:
    name: str
    fidelity: Fidelity
    use: Use
    summary: str
    options: dict[str, Option]
    run: Callable[..., None]
    changes_signature: bool = False
    place: Place = UNDECLARED

    @property
    def is_surgery(self) -> bool:
        """Whether the result is called in another way, which its report's `bridge` tells."""
        return self.changes_signature and self.fidelity == "changes-model"

    def bind(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Check and convert the options. A pass with `**others` gets the unknown ones as text."""
        takes_others = inspect.getfullargspec(self.run).varkw is not None
        bound = {}
        for key, value in given.items():
            option = self.options.get(key.replace("-", "_"))
            if option is not None:
                bound[option.name] = option.convert(value)
            elif key == TIMED_ONLY:
                bound[key] = Option(key, bool, (), "", False, False).convert(value)
            elif takes_others or key == SKIP_SITES:
                bound[key] = str(value)
            else:
                known = (
                    f"It takes: {', '.join(self.options)}." if self.options else "It takes none."
                )
                raise InputError(f"The pass {self.name} has no option {key}. {known}")
        for option in self.options.values():
            if option.required and option.name not in bound:
                raise InputError(
                    f"The pass {self.name} needs an option. Write "
                    f"{self.name}:{option.name}={option.placeholder}."
                )
        return bound


REGISTERED: dict[str, Pass] = {}


def register_pass(
    name: str,
    fidelity: Fidelity = "exact",
    use: Use = "trainable",
    *,
    changes_signature: bool = False,
    place: Place = UNDECLARED,
) -> Callable[[PassFunction], PassFunction]:
    """Register `function(context, *, option=default, ...)`. Its docstring is its summary."""
    if fidelity not in get_args(Fidelity) or use not in get_args(Use):
        raise PassError(
            f"The pass {name} needs a fidelity from {get_args(Fidelity)} and a use from "
            f"{get_args(Use)}."
        )

    if place.stage not in get_args(Stage):
        raise PassError(f"The pass {name} needs a stage from {get_args(Stage)}.")

    def register(function: PassFunction) -> PassFunction:
        earlier = REGISTERED.get(name)
        if earlier is not None and earlier.run.__module__ != function.__module__:
            raise PassError(
                f"{earlier.run.__module__} has a pass named {name}. Choose another name."
            )
        summary = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
        options = declared_options(function)
        REGISTERED[name] = Pass(
            name, fidelity, use, summary, options, function, changes_signature, place
        )
        return function

    return register
