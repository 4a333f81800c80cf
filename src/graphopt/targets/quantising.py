"""What the targets' quantisers share. The arithmetic is each runtime's own."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, TypeAlias

from graphopt.ir import Program
from graphopt.targets.job import Job
from graphopt.targets.runner import Arrays

Scheme: TypeAlias = Literal["int8", "dynamic", "float16"]
Role: TypeAlias = Literal["convolution", "layer", "follower", "other"]
Layers: TypeAlias = Mapping[str, Sequence[str]]
"""For each op with weights, in order: the names of the ops that are quantised with it."""

SMALLEST_TABLE = 4096
"""Elements. A smaller one holds settings or biases more often than embeddings."""


@dataclass(frozen=True)
class Order:
    """It can be sent to a worker."""

    scheme: Scheme
    source: Path
    """The float file."""
    calibration: Iterable[Arrays]
    scratch: Path
    """A folder for what several files of this order have in common."""
    integer_only: bool = False


class Quantiser(Protocol):
    def layers(self, order: Order, program: Program, job: Job) -> Layers:
        """Asked first, and once. `program` is what the float file was written from."""

    def write(self, order: Order, chosen: Layers, kept: Layers, path: Path, job: Job) -> None:
        """The `kept` layers stay in float. Raises ConversionError."""


class Step(NamedTuple):
    name: str
    role: Role
    inputs: Collection[Hashable]
    """Those that are no constants."""
    outputs: Collection[Hashable]


def layers_of(steps: Iterable[Step]) -> Layers:
    """The light ops between convolutions go with them, which saves converting back and forth.

    Those around a product stay in float, since attention's masks and norms do not fit in 8 bits.
    """
    layers: dict[str, list[str]] = {}
    owners: dict[Hashable, tuple[int, str]] = {}
    for step in steps:
        if step.role in ("convolution", "layer"):
            layers[step.name] = [step.name]
        if step.role == "convolution":
            owners |= dict.fromkeys(step.outputs, (len(layers), step.name))
        elif step.role == "follower" and step.inputs and all(i in owners for i in step.inputs):
            latest = max(owners[each] for each in step.inputs)
            layers[latest[1]].append(step.name)
            owners |= dict.fromkeys(step.outputs, latest)
    return layers


def without_counter(name: str) -> str:
    """tf2onnx numbers the ops that it makes by all that its process has converted before."""
    return re.sub(r"__\d+", "", name)


def labelled(layers: Layers, label_of: Callable[[str], str]) -> Layers:
    """Under names that another conversion of the model gives too, as a recipe needs them."""
    seen, found = Counter[str](), {}
    for name, names in layers.items():
        seen[label := label_of(name)] += 1
        found[label if seen[label] == 1 else f"{label}#{seen[label]}"] = names
    return found


def members(layers: Layers) -> list[str]:
    return [name for names in layers.values() for name in names]
