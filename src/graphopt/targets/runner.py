"""What every runtime offers."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from graphopt.ir import Signature
from graphopt.tfapi.profiler import KernelEvent

Arrays: TypeAlias = dict[str, np.ndarray]

WARM_UP_CALLS = 2
"""Before a recording, since first calls pack weights and plan memory."""


class Recording(NamedTuple):
    """What a runtime's profiler saw of some calls."""

    events: list[KernelEvent]
    """By their start."""
    nesting: Collection[str] = ()
    """The ops whose time includes that of the kernels which they run, as a loop's does."""
    notes: Sequence[str] = ()
    """What the profiler cannot tell."""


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
