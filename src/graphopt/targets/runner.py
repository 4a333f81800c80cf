"""What every runtime offers."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np

from graphopt.ir import Signature

Arrays: TypeAlias = dict[str, np.ndarray]


class Runner(Protocol):
    """A freshly loaded model. It raises RunError."""

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Loader:
    """A stored model and one way to load it. It can be sent to a worker process."""

    path: Path
    runtime: str
    opener: Callable[["Loader"], Runner] = field(compare=False)
    tags: tuple[str, ...] = ()
    uses_tensorflow: bool = True

    def load(self) -> Runner:
        return self.opener(self)

    def opened(self) -> contextlib.AbstractContextManager[Runner]:
        return contextlib.closing(self.load())


def shapes_of(feeds: Mapping[str, np.ndarray]) -> object:
    """A key that two calls share if they have the same shapes."""
    return frozenset((name, array.shape) for name, array in feeds.items())


def by_key(names: Iterable[str]) -> dict[str, str]:
    """Converters call a graph's tensor `x:0` where its signature says `x`."""
    return {name.removesuffix(":0"): name for name in names}
