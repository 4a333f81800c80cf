"""Options that select nodes by a regular expression."""

import re

from graphopt.errors import InputError


def compile_pattern(option: str, text: str | None) -> re.Pattern[str] | None:
    try:
        return None if text is None else re.compile(text)
    except re.error as error:
        raise InputError(
            f"{option}={text} is not a regular expression: {error}. Put \\ before a bracket or "
            "another special character to match it."
        ) from None
