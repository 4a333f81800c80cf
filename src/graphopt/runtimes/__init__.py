"""Runs a stored model. Each runtime is a module here with a function `load(target)`."""

import contextlib
import importlib
from collections.abc import Iterator

from graphopt.runtimes.runner import Arrays, Runner, Target

__all__ = ["Arrays", "Runner", "Target", "load_runner", "opened"]


def load_runner(target: Target) -> Runner:
    runner: Runner = importlib.import_module(f"{__name__}.{target.runtime}").load(target)
    return runner


@contextlib.contextmanager
def opened(target: Target) -> Iterator[Runner]:
    with contextlib.closing(load_runner(target)) as runner:
        yield runner
