"""Spells out the variants that a sweep asks for."""

import inspect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphopt.errors import InputError
from graphopt.pipelines.catalogue import BoundPass, PassList, find_pass, resolve, specs_of
from graphopt.rewriting.options import PassSpec

Values: TypeAlias = Mapping[str, Sequence[Any]] | Sequence[str] | str
"""`{"ratio": [4, 2]}`, or text such as `ratio=4,2`."""


class GridPoint(NamedTuple):
    values: dict[str, Any]
    steps: list[BoundPass]
    specs: list[str]


def grid(passes: PassList, values: Values) -> list[GridPoint]:
    """Every combination, checked. Needs no TensorFlow, so a mistake is reported at once."""
    specs = specs_of(passes)
    choices = dict(values) if isinstance(values, Mapping) else _parse(values)
    if not specs or not choices or not all(len(options) for options in choices.values()):
        raise InputError(
            "A sweep needs a pass and values for one of its options, such as "
            "--pass mlp-ratio --values ratio=4,2,1."
        )
    owners = {key: _owner(specs, key) for key in choices}
    points = []
    for combination in itertools.product(*choices.values()):
        chosen = dict(zip(choices, combination, strict=True))
        options = [dict(spec.options) for spec in specs]
        for key, (index, option) in owners.items():
            options[index][option] = chosen[key]
        varied = [PassSpec(s.name, o) for s, o in zip(specs, options, strict=True)]
        steps = resolve(varied)
        bound = {
            key: steps[index].options.get(option.replace("-", "_"), chosen[key])
            for key, (index, option) in owners.items()
        }
        points.append(GridPoint(bound, steps, list(map(str, varied))))
    return points


def _parse(texts: Sequence[str] | str) -> dict[str, Sequence[Any]]:
    choices: dict[str, Sequence[Any]] = {}
    for text in [texts] if isinstance(texts, str) else texts:
        key, equals, listed = (part.strip() for part in text.partition("="))
        if not equals or not key:
            raise InputError(f"Cannot read --values {text}. Write --values ratio=4,2,1.")
        if key in choices:
            raise InputError(f"--values gives {key} twice. List all of its values together.")
        # Shapes and regular expressions hold commas.
        items = listed.split(";" if ";" in listed else ",")
        choices[key] = [item.strip() for item in items if item.strip()]
    return choices


def _owner(specs: list[PassSpec], key: str) -> tuple[int, str]:
    """The position of the pass that `OPTION` or `PASS.OPTION` belongs to, and the option."""
    name, _, option = key.partition(".")
    found = [index for index, spec in enumerate(specs) if option and spec.name == name]
    if not found:
        option, definitions = key, [find_pass(spec.name) for spec in specs]
        found = [i for i, d in enumerate(definitions) if key.replace("-", "_") in d.options]
        found = found or [
            i for i, d in enumerate(definitions) if inspect.getfullargspec(d.run).varkw
        ]
    if len(found) > 1:
        raise InputError(
            f"Several passes take {option}. Name each pass once, and write "
            f"--values {specs[found[0]].name}.{option}=..."
        )
    # Where no pass has the option, the last one explains what it takes.
    return (found or [len(specs) - 1])[0], option
