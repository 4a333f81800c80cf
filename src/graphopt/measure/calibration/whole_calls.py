"""Times whole SavedModels as users call them. A worker keeps them loaded between rounds."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphopt.analysis.entry_points import select_signature
from graphopt.cost.calls import Call
from graphopt.cost.estimating import workload_of
from graphopt.formats.exporting import export
from graphopt.formats.reader import read_model
from graphopt.measure.calibration.networks import Layers, Network
from graphopt.measure.calibration.timing import turn
from graphopt.targets.runner import Arrays
from graphopt.targets.tensorflow.loaders import tensorflow_loader
from graphopt.tfapi import onednn
from graphopt.tfapi.lazy import tf

EXTRA_PARTS = 40
_TURN_SECONDS = 0.015
_WARM_UP_SECONDS = 0.15

_loaded: dict[str, Callable[[], object]] = {}


def _joined(make: Layers, *inputs: Any, variables: int) -> Any:
    return tf.concat([*inputs, *(make.weight(1, 2) for _ in range(variables))], 0)


BARE_CALLS = {
    "call": Network(partial(_joined, variables=1), (1, 2)),
    "variables": Network(partial(_joined, variables=1 + EXTRA_PARTS), (1, 2)),
    "tensors": Network(partial(_joined, variables=1), (1, 2), inputs=1 + EXTRA_PARTS),
}
"""They compute next to nothing, and differ in their numbers of variables and inputs."""


def save(network: Network, path: Path) -> None:
    variables: list[Any] = []
    body = tf.function(
        lambda *inputs: network.build(Layers(variables), *inputs),
        jit_compile=network.compiled or None,
        autograph=False,
    )
    specs = (tf.TensorSpec((None, *network.shape[1:]), name=name) for name in _feeds(network))
    export(body, path, tuple(specs))


def load(key: str, network: Network, path: Path, runtime: str = "tf2") -> None:
    signature = select_signature(read_model(path).program)
    runner = tensorflow_loader(path, runtime, ("serve",)).load()
    run = _loaded[key] = partial(runner.run, signature, _feeds(network))
    run()
    turn(run, _WARM_UP_SECONDS)  # The executor learns over many calls which kernels are cheap.


def time_round() -> dict[str, float]:
    return {key: turn(run, _TURN_SECONDS) for key, run in _loaded.items()}


def priced_call(network: Network, path: Path) -> Call:
    program = read_model(path).program
    workload = workload_of(program, select_signature(program), _feeds(network))
    return Call(workload, onednn.is_enabled())


def _feeds(network: Network) -> Arrays:
    values = np.random.default_rng(0).uniform(0, 1, network.shape).astype(np.float32)
    return {f"x{index}": values for index in range(network.inputs)}
