"""Finding the fastest equivalent of a model on this machine."""

import contextlib
import math
import os
import platform
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Unpack

from graphopt.api.rewriting import keras_warnings
from graphopt.errors import InputError
from graphopt.formats import atomic
from graphopt.formats.model import Model
from graphopt.measure.paired import SpeedUp
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource, subject_of
from graphopt.measure.verification import Verification
from graphopt.tfapi.lazy import tf
from graphopt.tune.arena import Arena
from graphopt.tune.finishing import Finding, find_fastest
from graphopt.tune.outcome import DEFAULT_BUDGET_SECONDS, TENSORFLOW, Goal, Trial
from graphopt.tune.recipes import Recipe
from graphopt.tune.schedule import Schedule


@dataclass
class OptimizeResult:
    model: Model
    """After the recipe's passes. For another target, it is what the converter was given."""
    recipe: Recipe
    speed_up: SpeedUp
    """Over the original, measured in a fresh process."""
    original_seconds: float
    optimized_seconds: float
    verification: Verification
    trials: list[Trial]
    untried: int
    """The changes that the budget had no time for."""
    shapes: list[dict[str, tuple[int, ...]]]
    """Of the inputs that were timed."""
    generated: bool
    calls: int | None
    """How many calls share the cost of compiling; None when it was not counted."""
    elapsed_seconds: float
    output: Path | None = None
    warnings: list[str] = field(default_factory=list)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> Path:
        return self.model.save(path, force=force)


def optimize(
    model: ModelSource,
    *,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    budget: float = DEFAULT_BUDGET_SECONDS,
    calls: int | None = None,
    allow: Literal["exact", "approximate"] = "exact",
    tolerance: float | None = None,
    **options: Unpack[CallOptions],
) -> OptimizeResult:
    """Try rewrites for up to `budget` seconds, and keep those that the clock confirms.

    With `calls`, or a list of `shapes`, the time spent compiling counts too. `allow="approximate"`
    admits passes that change the outputs by up to `tolerance` of their scale.
    """
    _check(budget, calls, allow, tolerance)
    schedule, request = Schedule(budget), Request.of(options, several_shapes=True)
    goal = Goal(budget, calls, tolerance, allow == "approximate", request.train, (TENSORFLOW,))
    request.progress("Reading the model")
    # The worker imports TensorFlow while this process reads the model.
    with contextlib.closing(Arena()) as arena, subject_of(model, request) as original:
        sources = [original.model.source, original.model.given_path]
        if output is not None:
            atomic.check_output(Path(output), sources, force)
        with find_fastest(original, request, goal, schedule, arena) as finding:
            result = _result(finding, goal)
            if output is not None:
                request.progress("Writing the result")
                result.output = result.model.save(output, force=force)
    result.elapsed_seconds = schedule.elapsed
    return result


def _check(budget: float, calls: int | None, allow: str, tolerance: float | None) -> None:
    if not 0 < budget < math.inf:
        raise InputError(f"The budget is {budget}. Give a positive number of seconds.")
    if calls is not None and calls < 1:
        raise InputError(f"The number of calls is {calls}. Give at least 1.")
    if allow not in ("exact", "approximate"):
        raise InputError(f"Cannot allow {allow}. Choose exact or approximate.")
    if allow == "approximate" and tolerance is None:
        raise InputError("Approximate passes need a limit. Add, for example, --tolerance 0.01.")


def _result(finding: Finding, goal: Goal) -> OptimizeResult:
    search, winner = finding.search, finding.winner
    shapes = [{k: array.shape for k, array in s.feeds.items()} for s in search.baseline.samples]
    measured = {
        "speed_up": round(finding.speed_up.ratio, 3),
        "shapes": shapes,
        "machine": f"{os.cpu_count()} x {platform.machine()}",
        "tensorflow": tf.__version__,
    }
    passes, model = winner.variant.passes, winner.variant.model
    return OptimizeResult(
        model,
        Recipe(passes, winner.target, goal.tolerance, measured),
        finding.speed_up,
        search.stock.entrant.latency_seconds,
        winner.entrant.latency_seconds,
        finding.verification,
        search.trials,
        search.untried,
        shapes,
        any(sample.assumed for sample in search.baseline.samples),
        search.workload.calls,
        elapsed_seconds=0.0,
        warnings=keras_warnings(model) if passes else [],
    )
