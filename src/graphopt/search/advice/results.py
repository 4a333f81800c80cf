"""What `advise` found."""

from dataclasses import dataclass, field

from graphopt.display import Displayed
from graphopt.measure.timing.paired import SpeedUp
from graphopt.workers.conditions import On, device

PLAIN = "plain"


@dataclass(frozen=True)
class Measurement:
    step_seconds: float
    """A steady call, as the mean of the smallest, the middle and the largest shape."""
    speed_up: SpeedUp
    """Of that over the plain model."""
    compile_seconds: float
    """What the first call of every shape costs beyond a steady one, in all."""
    new_shape_seconds: float | None
    """That cost for each shape after the first. None with one shape."""
    compilations: int
    """How many programs XLA compiled."""
    recompilations: int
    """How many shapes after the first made XLA compile again."""
    shapes_run: int
    """If these are not all the shapes, the compile figures are scaled up from them."""
    peak_memory_bytes: int
    """Of the whole process, TensorFlow included."""
    error: float
    """How far the outputs are from the plain model's, as a share of their scale."""


@dataclass
class Setup:
    """One way to run the model."""

    name: str
    passes: list[str]
    """What `rewrite` takes to get it."""
    measurement: Measurement | None = None
    problem: str | None = None
    """Why it was not measured, or cannot be advised."""
    break_even_calls: int | None = None
    """How many calls repay its compile time. None when it is no faster than the plain model."""
    total_seconds: float | None = None
    """For the given number of calls, compile time included."""


@dataclass
class Advice(Displayed):
    setups: list[Setup]
    """The plain model first."""
    shapes: list[dict[str, tuple[int, ...]]]
    calls: int | None
    train: bool
    low_precision: str
    low_precision_speed: float | None
    """How much faster this device multiplies matrices in that type than in float32."""
    recommended: str = PLAIN
    """The name of the best setup."""
    reasons: list[str] = field(default_factory=list)
    on: On = field(default_factory=device)
    """Where TensorFlow ran."""

    def setup(self, name: str) -> Setup:
        return next(setup for setup in self.setups if setup.name == name)
