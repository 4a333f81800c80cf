"""One run of `optimize`: the exact search, the lossy one behind it, and their result."""

import contextlib
import os
import platform
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from graphopt.display import Displayed
from graphopt.errors import CheckError, InputError
from graphopt.formats.model import Model
from graphopt.measure.quality.guard import Guard
from graphopt.measure.quality.parts import Part, divided
from graphopt.measure.request import Request
from graphopt.measure.safety import keeps_state
from graphopt.measure.subject import Subject
from graphopt.measure.timing.arena import Arena
from graphopt.measure.timing.footprint import Footprint
from graphopt.measure.timing.paired import SpeedUp
from graphopt.measure.verification.results import Verification
from graphopt.rewriting.results import Caveat, Fidelity
from graphopt.search.finishing import Finding
from graphopt.search.lossy.frontier import Minimize, Point
from graphopt.search.lossy.search import LossySearch, Proven
from graphopt.search.lossy.terms import Terms, check_metric, exact_seconds
from graphopt.search.outcome import Goal, Shortfall, Trial
from graphopt.search.recipes import Recipe
from graphopt.search.schedule import Schedule
from graphopt.search.search import Search
from graphopt.search.stored import StoredEvaluator
from graphopt.targets import Target
from graphopt.tfapi.lazy import tf
from graphopt.workers.conditions import On, device, impatient

_TRIALS_IN_A_LANE = 3
"""About as many as take the time of one quantiser's first file and a repair."""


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
    frontier: list[Point] = field(default_factory=list)
    """With data: the candidates that no other matches in all of latency, size and drop."""
    on: On = field(default_factory=device)
    """Where TensorFlow ran."""

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> Path:
        return self.model.save(path, force=force)


class Found(NamedTuple):
    result: OptimizeResult
    target: Target
    files: Path | None
    """The folder of a converted result."""


def terms_of(
    original: Subject,
    request: Request,
    guard: Guard,
    minimize: Minimize,
    allow: Fidelity,
    scratch: Path,
) -> tuple[Terms, Request]:
    signature = original.signature(request.signature)
    if keeps_state(original.model.program, signature):
        raise InputError(
            "The model keeps state, so its examples cannot be divided into parts. Use "
            "`graphopt export --quantize dynamic`, or apply --pass expose-state first."
        )
    whole, request = guard.spooled(signature, request, scratch, mixes=True)
    parts = divided(whole, selects=True)
    return Terms(guard, parts, minimize, allow == "changes-model", scratch), request


class Run:
    def __init__(
        self, original: Subject, request: Request, goal: Goal, arena: Arena, schedule: Schedule
    ) -> None:
        self._request, self._goal, self._schedule = request, goal, schedule
        self._original, self._held = original, contextlib.ExitStack()
        self._evaluator = StoredEvaluator(original, request, goal, arena)
        self._held.callback(self._evaluator.close)
        self._search = Search(self._evaluator, goal, schedule, request.progress)

    def close(self) -> None:
        self._held.close()

    def exact(self) -> Found:
        self._start()
        return self._found(self._search.run(), self._evaluator)

    def lossy(self, terms: Terms) -> Found:
        evaluator, search, schedule = self._evaluator, self._search, self._schedule
        budget = schedule.budget
        quantises = {t.name: t for t in reversed(self._goal.targets) if t.quantiser}
        self._start()
        check_metric(terms, evaluator.entrants[evaluator.stock])
        search.begin()
        schedule.budget = budget / 2
        search.open(quantises.values())  # Each runtime's first route: its lanes need that file.
        schedule.budget = exact_seconds(budget) if quantises or terms.may_change_model else budget
        search.explore()
        schedule.budget = budget
        lossy = LossySearch(evaluator, search.referee, self._goal, terms, schedule, self._request)
        self._held.callback(lossy.close)
        if (proven := lossy.run()) is not None:
            found = self._found_lossy(proven)
        else:
            lossy.settle_on((finding := search.conclude()).winner)
            found = self._found_within(finding, terms.guard, lossy.report.part)
        result = found.result
        result.frontier, result.untried = lossy.frontier(), lossy.untried
        needed = schedule.enough_for(lossy.untried * _TRIALS_IN_A_LANE, 0)
        result.shortfall = Shortfall(needed, None) if lossy.untried else None
        if not quantises:
            result.warnings.append(
                f"Nothing is quantised for {found.target.name}. Try --target fastest."
            )
        if lossy.turned_down and proven is not None:
            result.warnings.append(
                f"The examples behind this figure have rejected {lossy.turned_down} earlier "
                "choice(s), so it may flatter the result. Check it with `graphopt verify --data`."
            )
        if unseen := terms.parts.report.examples - lossy.report.part.examples:
            result.warnings.append(
                f"The budget had no time for {unseen} more examples. `graphopt verify --data` "
                "measures on all that it is given."
            )
        return found

    def _start(self) -> None:
        with impatient(self._schedule.budget):
            self._evaluator.start(meanwhile=self._search.prepare)

    def _found_within(self, finding: Finding[Model], guard: Guard, part: Part) -> Found:
        """An exact result rounds in its own way, and is held to the limit like any other."""
        result = self._evaluator.files.written(finding.winner)
        quality = guard.measured(self._original, result, part, self._request)
        if not quality.within_limit:
            raise CheckError(
                f"Even in float, the metric {quality}. The limit is {quality.max_drop:g}, and "
                "nothing was written. Raise it, or leave out --data and --max-drop."
            )
        finding.verification.quality = quality
        return self._found(finding, self._evaluator)

    def _found_lossy(self, proven: Proven) -> Found:
        (entry, verification, speed_up), lane = proven, proven.entry.lane
        assert lane.parent is not None and entry.subject is not None
        found = self._found(Finding(lane.parent, verification, speed_up), lane.evaluator)
        result, path, entrant = found.result, entry.subject.path, entry.entrant
        passes, quantization = (*lane.changes, *result.recipe.passes), entry.point.quantization
        result.recipe = replace(result.recipe, passes=passes, quantization=quantization)
        result.optimized_seconds = entrant.latency_seconds
        result.optimized_footprint = Footprint(
            entrant.load_seconds,
            entrant.first_start.first_seconds,
            entry.point.file_bytes,
            entrant.memory_bytes,
        )
        added = lane.quantising.caveats(path) if lane.quantising else []
        result.caveats += added
        result.warnings += [caveat.text for caveat in added]
        return found._replace(files=path.parent) if added else found

    def _found(self, finding: Finding[Model], evaluator: StoredEvaluator) -> Found:
        """`evaluator` holds the winner."""
        winner, search, first = finding.winner, self._search, self._evaluator
        workload, caveats = evaluator.arena.workload, evaluator.files.caveats(winner)
        shapes = workload.shapes[: len(workload.timed)]
        measured = {
            "speed_up": round(finding.speed_up.ratio, 3),
            "shapes": shapes,
            "machine": f"{os.cpu_count()} x {platform.machine()}",
            "tensorflow": tf.__version__,
            "on": "cpu" if winner.target.converts else device(),
        }
        result = OptimizeResult(
            winner.draft.model,
            Recipe(winner.draft.passes, winner.target.name, self._goal.tolerance, measured),
            finding.speed_up,
            first.entrants[first.stock].latency_seconds,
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
            original_footprint=first.stock.footprint,
            optimized_footprint=winner.footprint,
        )
        if measured["on"] != result.on:
            result.warnings.append("The original ran on the GPU, and a converted file on the CPU.")
        files = evaluator.files.subjects[winner].path.parent if winner.target.converts else None
        return Found(result, winner.target, files)
