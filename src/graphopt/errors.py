"""The errors that graphopt raises on purpose. Each message names a cause and a next step."""

import contextlib
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")
_MAX_MESSAGE = 300
_PACKAGE = Path(__file__).parent
# No runtime reports a model with these, so from graphopt's own code they are its own mistakes.
_SLIPS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    NameError,
    StopIteration,
    TypeError,
)


class GraphoptError(Exception):
    """Base of every deliberate error."""


class InputError(GraphoptError):
    """A model, a feed, an option or a path that graphopt cannot use."""


class UnrunnableError(InputError):
    """graphopt will not start the model, though it may rewrite it unchecked."""


class RunError(InputError):
    """A runtime could not load or run a model."""


class WorkerDiedError(RunError):
    """The process crashed or ran out of time, and has lost what it had loaded."""


class HungError(WorkerDiedError):
    """A call ran out of time. Another loader or other inputs would only take as long again."""


class BugError(GraphoptError):
    """A mistake in graphopt, which must not pass for a runtime's answer."""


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
        raise of_a_run(error, f"{action}: ") from error


def of_a_run(error: Exception, action: str = "") -> GraphoptError:
    """For an error that may be a runtime's answer, or a mistake in graphopt."""
    frames = traceback.extract_tb(error.__traceback__)
    is_own = bool(frames) and Path(frames[-1].filename).is_relative_to(_PACKAGE)
    if is_own and isinstance(error, _SLIPS):
        return BugError(as_bug(error))
    return RunError(action + summarise(error))


def diagnose(error: Exception) -> str:
    return str(of_a_run(error))


def as_bug(error: BaseException) -> str:
    """For an error that nothing expected."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(_PACKAGE)]
    place = f", at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    return f"This is a bug in graphopt ({type(error).__name__}: {summarise(error)}{place})"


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
        except HungError:
            raise
        except RunError as error:
            errors.append(error)
    raise errors[0]
