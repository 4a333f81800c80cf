"""A Session without Grappler, so that each tensor is computed as the graph writes it."""

from graphopt.runtimes.runner import Target
from graphopt.runtimes.session import SessionRunner


def load(target: Target) -> SessionRunner:
    return SessionRunner(optimised=False).load(target)
