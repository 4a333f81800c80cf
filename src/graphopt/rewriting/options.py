"""A pass's options: declared as keyword-only parameters, given as `name:key=value,...`."""

import inspect
import math
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import NoneType, UnionType
from typing import Annotated, Any, Literal

from graphopt.errors import InputError

_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class PassSpec:
    """A pass by name, with options as text or as values."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "PassSpec":
        name, _, listed = text.partition(":")
        options: dict[str, str] = {}
        key = None
        for item in listed.split(",") if listed else ():
            head, equals, value = item.partition("=")
            if equals and head.strip() and not set(head) & set("()[]{}?|\\"):
                key = head.strip()
                if key in options:
                    raise InputError(f"The option {key} appears twice in {text}. Give it once.")
                options[key] = value
            elif key is not None:
                options[key] += f",{item}"  # Shapes and regular expressions hold commas.
            else:
                raise InputError(f"Cannot read the options in {text}. Write {name}:key=value,...")
        return cls(name.strip(), options)

    def __str__(self) -> str:
        listed = ",".join(f"{key}={value}" for key, value in self.options.items())
        return f"{self.name}:{listed}" if listed else self.name


@dataclass(frozen=True)
class Option:
    name: str
    kind: type
    choices: tuple[str, ...]
    help: str
    default: Any
    required: bool

    @property
    def placeholder(self) -> str:
        return "|".join(self.choices) or self.kind.__name__.upper()

    def convert(self, value: Any) -> Any:
        if value is None and self.default is None and not self.required:
            return None
        try:
            converted = _FLAGS[str(value).lower()] if self.kind is bool else self.kind(str(value))
        except (KeyError, ValueError):
            converted = None
        is_finite = not isinstance(converted, float) or math.isfinite(converted)
        if converted is None or not is_finite or (self.choices and converted not in self.choices):
            raise InputError(
                f"{self.name}={value} is not valid. Write {self.name}={self.placeholder}."
            )
        return converted


def declared_options(function: Callable[..., None]) -> dict[str, Option]:
    hints = typing.get_type_hints(function, include_extras=True)
    options = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is not parameter.KEYWORD_ONLY:
            continue
        required = parameter.default is parameter.empty
        hint, help_text = hints.get(name, str if required else type(parameter.default)), ""
        if typing.get_origin(hint) is Annotated:
            hint, help_text, *_ = typing.get_args(hint)
        if typing.get_origin(hint) in (UnionType, typing.Union):
            hint = next(arg for arg in typing.get_args(hint) if arg is not NoneType)
        choices = typing.get_args(hint) if typing.get_origin(hint) is Literal else ()
        kind = hint if hint in (int, float, bool) else str
        default = None if required else parameter.default
        options[name] = Option(name, kind, choices, help_text, default, required)
    return options


def compile_pattern(option: str, text: str | None) -> re.Pattern[str] | None:
    try:
        return None if text is None else re.compile(text)
    except re.error as error:
        raise InputError(
            f"{option}={text} is not a regular expression: {error}. Put \\ before a bracket or "
            "another special character to match it."
        ) from None
