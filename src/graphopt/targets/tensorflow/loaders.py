"""The ways in which TensorFlow loads a stored model."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from graphopt.targets.runner import Loader, Runner
from graphopt.targets.tensorflow.session import ServingRunner, SessionRunner
from graphopt.targets.tensorflow.tf2 import Tf2Runner
from graphopt.targets.tensorflow.training import TrainingRunner


def _session(loader: Loader, optimised: bool = True) -> Runner:
    return SessionRunner(optimised).load(loader)


_OPENERS: dict[str, Callable[[Loader], Runner]] = {
    "tf2": Tf2Runner,
    "session": _session,
    "serving": ServingRunner,
    "plain_session": partial(_session, optimised=False),
    "training": TrainingRunner,
    # Under one `jit_compile=True`, as Keras' `compile` would run it.
    "compiled_training": partial(TrainingRunner, compiled=True),
}


def tensorflow_loader(path: Path, runtime: str, tags: tuple[str, ...] = ()) -> Loader:
    return Loader(path, runtime, _OPENERS[runtime], tags)
