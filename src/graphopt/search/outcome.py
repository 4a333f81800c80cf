"""What a search is asked for, and what it found."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from graphopt.measure.timing.paired import SpeedUp
from graphopt.targets import Target
from graphopt.targets.tensorflow import TENSORFLOW

Verdict: TypeAlias = Literal["kept", "rejected", "dropped"]

DEFAULT_BUDGET_SECONDS = 300.0


@dataclass(frozen=True)
class Goal:
    calls: int | None = None
    """How many calls share the cost of compiling."""
    tolerance: float | None = None
    allow_approximate: bool = False
    trainable_only: bool = False
    targets: tuple[Target, ...] = (TENSORFLOW,)
    file_stem: str = "model"
    """A large file refers to its weights' file by name, so candidates bear the final one."""
    compiles_every_shape: bool = False
    afresh: bool = False
    """Whether to ignore what earlier searches have measured."""


@dataclass(frozen=True)
class Trial:
    """One candidate. `rejected` was not faster; `dropped` failed, for the reason given."""

    change: str
    verdict: Verdict
    target: str = TENSORFLOW.name
    gain: SpeedUp | None = None
    """Over the candidate that it was meant to replace."""
    speed_up: float | None = None
    """Over the original: the product of the gains that led to it."""
    reason: str = ""
    elapsed_seconds: float = 0.0
    """Of the budget, when it was decided."""
    passes: tuple[str, ...] = ()
    """All that changed the model, if it was timed."""
    summary: str = ""
    """In plain words, how it differs from the candidate that it was meant to replace."""


@dataclass(frozen=True)
class Shortfall:
    """The budget ended before the search did."""

    budget: float
    """About the seconds that would do."""
    unconfirmed: float | None
    """A greater speed-up that was measured, but that there was no time to verify."""
