"""What every runtime offers."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np

from graphopt.errors import GraphoptError, RunError
from graphopt.ir import Signature

Arrays: TypeAlias = dict[str, np.ndarray]

_MAX_MESSAGE = 300


@dataclass(frozen=True)
class Target:
    """A stored model and the runtime to load it in. It can be sent to a worker process."""

    path: Path
    runtime: str
    tags: tuple[str, ...] = ()


class Runner(Protocol):
    """A freshly loaded model. It raises RunError."""

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays: ...

    def close(self) -> None: ...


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
