"""Keeps Model Explorer from reading a model's names as syntax of its own."""

import re

GROUP_SUFFIX = "___group___"
# Its side panel turns a text that starts like this into a link, or reformats it.
_MEANINGFUL = re.compile(r"\[|https?:|dense<|(go|b|cl|cs|google3)(/|$)")
_RESERVED_IN_GROUPS = re.compile(r";|\\$|_(?=__(?:group|escaped_slash)___)")


def as_text(text: str) -> str:
    return f" {text}" if _MEANINGFUL.match(text) else text


def as_id(name: str) -> str:
    """It keeps nodes in plain objects, where `constructor` or `__proto__` is taken."""
    return f" {name}"


def as_group(name: str) -> str:
    return as_text(_RESERVED_IN_GROUPS.sub(lambda found: f"%{ord(found[0]):X}", name))
