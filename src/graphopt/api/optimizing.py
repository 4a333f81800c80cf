"""Finding the fastest equivalent of a model on this machine."""

import contextlib
import math
import os
import platform
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Unpack

from graphopt.analysis.entry_points import select_signature
from graphopt.display import Displayed
from graphopt.errors import InputError
from graphopt.formats import atomic
from graphopt.formats.model import Model
from graphopt.measure.hosts import WorkerHost
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.safety import keeps_state
from graphopt.measure.subject import ModelSource, subject_of
from graphopt.measure.timing.arena import Arena
from graphopt.measure.timing.footprint import Footprint
from graphopt.measure.timing.paired import SpeedUp
from graphopt.measure.timing.workload import Workload
from graphopt.measure.verification.results import Verification
from graphopt.rewriting.results import Caveat
from graphopt.search.finishing import Finding
from graphopt.search.outcome import DEFAULT_BUDGET_SECONDS, Goal, Shortfall, Trial
from graphopt.search.recipes import Recipe
from graphopt.search.schedule import Schedule
from graphopt.search.search import Search
from graphopt.search.stored import StoredEvaluator
from graphopt.targets import Target, all_targets, find_target
from graphopt.targets.tensorflow import TENSORFLOW
from graphopt.tfapi.lazy import tf

_FASTEST = "fastest"


@dataclass
class OptimizeResult(Displayed):
    model: Model
    """After the recipe's passes. For another target, it is what the converter was given."""
    recipe: Recipe
    speed_up: SpeedUp
    """Over the original, measured anew once the search has chosen it."""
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
    """They include the text of each caveat."""
    caveats: list[Caveat] = field(default_factory=list)
    shortfall: Shortfall | None = None
    """None when the search ran out of changes within its budget."""
    remembered: int = 0
    """The changes that an earlier search had decided."""
    original_footprint: Footprint | None = None
    optimized_footprint: Footprint | None = None

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> Path:
        return self.model.save(path, force=force)


def optimize(
    model: ModelSource,
    *,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    target: str | None = None,
    budget: float = DEFAULT_BUDGET_SECONDS,
    calls: int | None = None,
    allow: Literal["exact", "approximate"] = "exact",
    tolerance: float | None = None,
    compile_every_shape: bool = False,
    afresh: bool = False,
    **options: Unpack[CallOptions],
) -> OptimizeResult:
    """Try rewrites for up to `budget` seconds, and keep those that the clock confirms.

    Compiled code runs only for the timed shapes, unless `compile_every_shape` is set.
    It goes on where the last search of this model on this machine stopped, unless `afresh` is set.
    With `calls`, or a list of `shapes`, the time spent compiling counts too. `allow="approximate"`
    admits passes that change the outputs by up to `tolerance` of their scale. The `target` is
    "serving" for a model that is laid out for TF Serving, and otherwise "tensorflow". With one that
    converts, `output` is required, and gets the extension of the runtime that was chosen.
    """
    _check(budget, calls, allow, tolerance)
    schedule, request = Schedule(budget), Request.of(options, several_shapes=True)
    path = None if output is None else Path(output)
    outputs = _outputs(path, chosen_targets(target, model, path, request.train))
    # The worker imports TensorFlow while this process reads the model.
    with Arena(WorkerHost()) as arena, subject_of(model, request) as original:
        sources = [original.model.source, original.model.given_path]
        if original.target is not None:
            raise InputError(
                f"{model} is already converted. Give the SavedModel that it came from."
            )
        for each, path in outputs.items():
            each.check_source(original.model)
            if path is not None:
                atomic.check_output(path, sources, force)
        program = original.model.program
        routed = {route: outputs[each] for each in outputs for route in each.routes(program)}
        stem = next((path.stem for each, path in routed.items() if path and each.converts), "model")
        goal = Goal(calls, tolerance, allow == "approximate", request.train, tuple(routed), stem)
        goal = replace(goal, compiles_every_shape=compile_every_shape, afresh=afresh)
        with contextlib.closing(StoredEvaluator(original, request, goal, arena)) as evaluator:
            search = Search(evaluator, goal, schedule, request.progress)
            evaluator.start(meanwhile=search.prepare)
            finding = search.run()
            result, winner = _result(finding, search, evaluator, goal), finding.winner
            result.output = routed[winner.target]
            result.model = _furnished(result.model, winner.target, request, arena.workload)
            request.progress("Writing the result")
            if result.output is not None and not winner.target.converts:
                result.model.save(result.output, force=force)
            elif result.output is not None:
                with atomic.staged(result.output, sources, force) as draft:
                    for file in evaluator.files.subjects[winner].path.parent.iterdir():
                        shutil.move(file, draft.with_name(file.name))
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


def chosen_targets(
    name: str | None, model: ModelSource, output: Path | None, train: bool
) -> list[Target]:
    """The runtimes that may win."""
    every = all_targets("optimize")
    if name is None:
        source = model.given_path if isinstance(model, Model) else Path(model)
        return [next((t for t in every if not train and t.is_meant(source, output)), TENSORFLOW)]
    if name == _FASTEST:
        chosen = [target for target in every if target.competes]
    else:
        chosen = [find_target(name, "optimize", _FASTEST)]
        chosen[0].check_installed()
    if train and chosen != [TENSORFLOW]:
        raise InputError("Only TensorFlow trains. Leave out --target or --train.")
    return chosen


def _outputs(path: Path | None, chosen: list[Target]) -> dict[Target, Path | None]:
    """Where the result goes, for each runtime that may win."""
    if not any(target.converts for target in chosen):
        return dict.fromkeys(chosen, path)
    if path is None:
        raise InputError("The result for that target may be a file. Give an output path.")
    suffixes = [target.suffix for target in all_targets("optimize")]
    stem = path.with_suffix("") if path.suffix in suffixes else path
    return {target: Path(f"{stem}{target.suffix}") for target in chosen}


def _furnished(model: Model, target: Target, request: Request, workload: Workload) -> Model:
    """A target may replay the user's calls, so it gets none that would change the model."""
    signature = select_signature(model.program, request.signature)
    is_repeatable = request.inputs is not None and not keeps_state(model.program, signature)
    calls = workload.feeds if is_repeatable else []
    return replace(model, side_files=target.side_files(model, signature, calls))


def _result(
    finding: Finding[Model], search: Search[Model], evaluator: StoredEvaluator, goal: Goal
) -> OptimizeResult:
    winner, workload = finding.winner, evaluator.arena.workload
    shapes, caveats = workload.shapes[: len(workload.timed)], evaluator.files.caveats(winner)
    measured = {
        "speed_up": round(finding.speed_up.ratio, 3),
        "shapes": shapes,
        "machine": f"{os.cpu_count()} x {platform.machine()}",
        "tensorflow": tf.__version__,
    }
    return OptimizeResult(
        winner.draft.model,
        Recipe(winner.draft.passes, winner.target.name, goal.tolerance, measured),
        finding.speed_up,
        evaluator.entrants[evaluator.stock].latency_seconds,
        evaluator.entrants[winner].latency_seconds,
        finding.verification,
        search.trials,
        search.untried,
        shapes,
        workload.generated,
        workload.calls,
        elapsed_seconds=0.0,
        warnings=[*evaluator.files.notes(winner), *(caveat.text for caveat in caveats)],
        caveats=caveats,
        shortfall=search.shortfall,
        remembered=search.remembered,
        original_footprint=evaluator.stock.footprint,
        optimized_footprint=winner.footprint,
    )
