"""What graphopt asks of a target."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from graphopt.analysis.facts import Facts
from graphopt.errors import InputError
from graphopt.formats.model import Model
from graphopt.ir import Node, Program, Signature
from graphopt.rewriting.results import Caveat
from graphopt.targets.job import Job
from graphopt.targets.quantising import Quantiser
from graphopt.targets.runner import Arrays, Loader, Recording, Runner

Command: TypeAlias = Literal["inspect", "export", "optimize", "cost"]


class Obstacle(NamedTuple):
    reason: str
    remedy: str | None = None
    """The pass that may remove it."""


class Contents(NamedTuple):
    ops: Counter[str]
    constant_bytes: int
    bodies: int = 0
    """Of loops and branches."""
    foreign: Sequence[tuple[str, str]] = ()
    """The op and the name of each node that the format's own set of ops lacks."""


class Target:
    """A runtime or a file format. It holds no state, so that workers can be sent one."""

    name: str
    commands: Sequence[Command] = ("inspect", "export", "optimize")
    suffix = ""
    """Of its file."""
    route = ""
    """If there are several ways to make its file: in words, the one that this object takes."""
    default_ending = ""
    """What `export` puts behind the model's name, if that is more than the suffix."""
    own_files: Sequence[str] = ()
    """By which `--force` knows a folder for an earlier result."""
    converter = ""
    """What messages call the program that `write` runs through its job."""
    shapes: Literal["dynamic", "either", "fixed"] = "either"
    """With `either`, a conversion pins the inputs' shapes when nothing else works."""
    needs: Sequence[str] = ("portable-rnn", "simplify", "no-xla")
    """The passes without which it may not convert, or not run there."""
    prefers: Sequence[str] = ()
    """Passes for speed, beyond those that serve every export."""
    lowering: str | None = None
    """Its own pass for the ops that it gets wrong. What that declines cannot be converted."""
    caveats: Sequence[Caveat] = ()
    """How its runtime differs from TensorFlow, whatever the model."""
    runs_in_tensorflow = False
    keeps_state = False
    """Whether its file has variables. Otherwise they become inputs and outputs."""
    has_string_tables = False
    """Whether it writes a LookupTableFindV2 from strings to their positions."""
    last_resort = ""
    """The option of `export` with which it takes ops that it lacks, if there is one."""
    session: str | None = None
    """The kind of Session in which it runs a result. The original is then timed in a plain one."""
    has_xla = True
    competes = True
    """Whether `optimize --target fastest` considers it."""
    quantiser: Quantiser | None = None
    keeps_ranges = False
    """Whether the ranges of a quantisation-aware model become the file's own."""
    has_integer_only = False
    promise = 0
    """`fastest` starts where this is highest, since a short budget may not reach the others."""

    @property
    def converts(self) -> bool:
        return "export" in self.commands

    def configured(self, options: Mapping[str, Any]) -> "Target":
        """With those of `export`'s options that concern a single format."""
        if options:
            flag = min(options).replace("_", "-")
            raise InputError(f"--{flag} does not apply to {self.name}. Leave it out.")
        return self

    def with_trained_ranges(self, integer_only: bool) -> "Target":
        """For one that has a `quantiser`."""
        twin = copy.copy(self)
        twin.keeps_ranges = True
        return twin

    def routes(self, program: Program) -> Sequence["Target"]:
        """One of the same name for each way to make its file, the likely fastest first."""
        return [self]

    def companion(self, path: Path) -> Path:
        """Where the file may keep its weights."""
        return path.with_name(f"{path.name}.data")

    def is_meant(self, model: Path, output: Path | None) -> bool:
        """Whether these paths show that `optimize` should tune for it, when no target is named."""
        return False

    def check_source(self, model: Model) -> None:
        """Raises InputError if it cannot take a model that is stored like this."""

    def recipe_path(self, output: Path) -> Path:
        return Path(f"{output.resolve()}.recipe.json")

    def side_files(
        self, model: Model, signature: Signature, calls: Sequence[Arrays]
    ) -> dict[Path, bytes]:
        """What a tuned SavedModel's folder gains. `calls` are the user's own inputs."""
        return {}

    def obstacles(self, facts: Facts, node: Node, is_compiled: bool) -> Iterator[Obstacle | None]:
        """The first counts. `is_compiled`: whether XLA must compile the node's function."""
        yield None

    def lacks(self, facts: Facts, node: Node) -> Obstacle | None:
        """Asked for each op that would reach the converter as it is."""
        return None

    def write(self, program: Program, path: Path, job: Job) -> None:
        """`program` is a frozen graph with one signature. Raises ConversionError."""
        raise NotImplementedError

    def check_installed(self) -> None:
        """Raises InputError if the result cannot be run here."""

    def can_run(self, path: Path) -> bool:
        """False for a file of its own that needs more than its runtime's Python package has."""
        return True

    def recognises(self, head: bytes) -> bool:
        """Whether a file that starts with these 16 bytes is its own. Then it must `describe` it."""
        return False

    def describe(self, loader: Loader, signature: str) -> Signature | None:
        """The file's inputs and outputs, if it tells them. Runs in a worker."""
        return None

    def contents(self, path: Path) -> Contents:
        """Of a file that it `recognises`."""
        raise NotImplementedError

    def load(self, loader: Loader) -> Runner:
        raise NotImplementedError

    def record(self, loader: Loader, signature: Signature, feeds: Arrays, calls: int) -> Recording:
        """Steady calls of a file that it `recognises`, under its profiler. Runs in a worker."""
        raise InputError(f"There is no profiler for {self.name}. Time the model with `bench`.")

    def loader(self, path: Path) -> Loader:
        return Loader(path, self.name, self.load, uses_tensorflow=False)


T = TypeVar("T", bound=Target)
REGISTERED: dict[str, Target] = {}


def register_target(kind: type[T]) -> type[T]:
    REGISTERED[kind.name] = kind()
    return kind
