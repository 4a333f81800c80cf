"""The errors that graphopt raises on purpose. Each message names a cause and a next step."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")
_MAX_MESSAGE = 300


class GraphoptError(Exception):
    """Base of every deliberate error."""


class InputError(GraphoptError):
    """A model, a feed, an option or a path that graphopt cannot use."""


class RunError(InputError):
    """A runtime could not load or run a model."""


class PassError(GraphoptError):
    """A pass broke the rules of the rewrite engine."""


class CheckError(GraphoptError):
    """A result does not run, or does not compute what its original does."""


@contextlib.contextmanager
def reported(action: str) -> Iterator[None]:
    """Runtimes raise errors of any type, with pages of text. Keep the line that explains."""
    try:
        yield
    except GraphoptError:
        raise
    except Exception as error:
        raise RunError(f"{action}: {summarise(error)}") from error


def summarise(error: BaseException) -> str:
    text = re.sub(r"\{\{function_node [^}]*\}\}", "", str(getattr(error, "message", "") or error))
    noise = ("Graph execution error", "Detected at node", "[[", "File ", "<stack", "Node: ")
    lines = [line.strip() for line in text.splitlines() if not line.startswith(("  ", "\t"))]
    useful = [line for line in lines if line and not line.startswith(noise)]
    line = next((u for u in useful if not u.endswith("root error(s) found.")), None)
    line = line or " ".join(text.split()) or type(error).__name__
    return line[:_MAX_MESSAGE].rstrip(". ")


@contextlib.contextmanager
def explained(
    action: str, advice: str, cause: Callable[[Exception], str] = summarise
) -> Iterator[None]:
    """Any error that the user's file or code raises becomes an InputError with a next step."""
    try:
        yield
    except GraphoptError:
        raise
    except Exception as error:
        raise InputError(f"{action}: {cause(error)}. {advice}") from error


def first_working(options: Iterable[A], attempt: Callable[[A], B]) -> B:
    """The result for the first option that runs. If none does, the first one's error."""
    errors = []
    for option in options:
        try:
            return attempt(option)
        except RunError as error:
            errors.append(error)
    raise errors[0]
