"""A training step under one `jit_compile=True`, as Keras' `compile` would run it."""

from graphopt.runtimes.runner import Target
from graphopt.runtimes.training import TrainingRunner


def load(target: Target) -> TrainingRunner:
    return TrainingRunner(target, compiled=True)
