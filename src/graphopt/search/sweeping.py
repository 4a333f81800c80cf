"""Builds a variant for each point of a grid, and measures its size, speed and drift."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphopt.analysis.releases import age_of
from graphopt.cost.estimating import parameter_count
from graphopt.display import Displayed
from graphopt.errors import RunError
from graphopt.measure.caveats import caveats_of
from graphopt.measure.hosts import Host
from graphopt.measure.observe import example_count, examples
from graphopt.measure.request import Request
from graphopt.measure.safety import check_runnable
from graphopt.measure.samples import Sampler, checked_feeds
from graphopt.measure.subject import Subject, stored
from graphopt.measure.timing.arena import Arena
from graphopt.measure.timing.bench import SECONDS_PER_MODEL, bench_subjects
from graphopt.measure.timing.paired import SpeedUp
from graphopt.measure.verification import compare
from graphopt.measure.verification.verdicts import Terms
from graphopt.measure.verification.verify import verify_subjects
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.search.applying import apply_steps
from graphopt.search.grid import GridPoint
from graphopt.targets.runner import Arrays
from graphopt.workers.conditions import On, device

# Each model that is being timed holds a process with TensorFlow in it.
_TIMED_TOGETHER = 4
_GENERATED_BATCH = 4


@dataclass
class Variant:
    values: dict[str, Any]
    """The swept options; empty for the original."""
    parameters: int
    passes: list[PassReport] = field(default_factory=list)
    latency_seconds: float | None = None
    speed_up: SpeedUp | None = None
    """Over the original."""
    drift: float | None = None
    """The largest change in any output, as a share of that output's scale."""
    failure: str | None = None
    caveats: list[Caveat] = field(default_factory=list)
    specs: list[str] = field(default_factory=list)
    """What `rewrite` takes to get it."""

    @property
    def label(self) -> str:
        return " ".join(f"{key}={_spelled(value)}" for key, value in self.values.items())


@dataclass
class Sweep(Displayed):
    original: Variant
    variants: list[Variant]
    timed_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    drift_inputs: str = "generated"
    """`heldout`, `inputs` or `generated`."""
    on: On = field(default_factory=device)
    """Where TensorFlow ran."""

    @property
    def ok(self) -> bool:
        return all(variant.failure is None for variant in self.variants)


def _spelled(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def sweep_subject(
    original: Subject,
    points: Sequence[GridPoint],
    request: Request,
    heldout: Mapping[str, np.ndarray] | None,
    seconds: float | None,
) -> Sweep:
    """The passes see `request.inputs`. Drift is measured on `heldout`, where there is one."""
    program, signature = original.model.program, original.signature(request.signature)
    check_runnable(program, signature, request.allow_side_effects)
    judged = request if heldout is None else dataclasses.replace(request, inputs=heldout)
    drift = _Drift(original, judged)
    Sampler(program, signature, judged)  # Refuses unfit inputs before any work is done.
    timed = _one_example(original, judged)
    source = "heldout" if heldout is not None else "inputs" if request.inputs else "generated"
    result = Sweep(Variant({}, parameter_count(program, signature), drift=0.0), [], {}, source)
    reshapes = any(step.definition.changes_signature for step in points[0].steps)
    group = 1 if reshapes else _TIMED_TOGETHER
    for start in range(0, len(points), group):
        with contextlib.ExitStack() as stack:
            built = [
                _build(original, point, request, stack) for point in points[start : start + group]
            ]
            for variant, subject in built:
                _judge(variant, subject, drift, timed)
            result.variants += [variant for variant, _ in built]
            working = [pair for pair in built if pair[0].failure is None]
            _time(result, original, working, timed, seconds)
    return result


def _one_example(original: Subject, request: Request) -> Request:
    """A calibration set is no typical call. `shapes` says what is; without it, one example."""
    if request.inputs is None or request.shapes:
        return request
    signature = original.signature(request.signature)
    feeds = checked_feeds(signature, request.inputs)
    if example_count(signature, feeds) is None:
        return request
    return dataclasses.replace(request, inputs=examples(feeds, slice(1)))


def _build(
    original: Subject, point: GridPoint, request: Request, stack: contextlib.ExitStack
) -> tuple[Variant, Subject]:
    variant, model = Variant(point.values, 0, specs=point.specs), original.model.copy()
    request.progress(f"Building {variant.label}")
    variant.passes = apply_steps(model, point.steps, request, records_regions=False)
    variant.caveats = caveats_of(model, age_of(original.model.program), variant.passes)
    subject = stack.enter_context(stored(model, request.train))
    variant.parameters = parameter_count(model.program, subject.signature(request.signature))
    return variant, dataclasses.replace(subject, label=variant.label)


class _Drift:
    """Runs the original once for each set of inputs, however many variants there are."""

    def __init__(self, original: Subject, request: Request) -> None:
        self.original, self._request = original, request
        self._expected: dict[object, Arrays] = {}

    def of(self, subject: Subject) -> float:
        request = self._request
        with Arena(Host()) as arena:
            entrant = arena.admit(subject, request)
            sampler = Sampler(subject.model.program, entrant.signature, request)
            sample, actual = sampler.first_accepted(entrant, _GENERATED_BATCH)
            key = tuple(sample.feeds[name].tobytes() for name in sample.assumed)
            if key not in self._expected:
                original = arena.admit(self.original, request)
                self._expected[key] = original.run(original.signature, sample.feeds)
        return compare.drift(self._expected[key], actual)


def _judge(variant: Variant, subject: Subject, drift: _Drift, request: Request) -> None:
    request.progress(f"Checking {variant.label}")
    verification = verify_subjects(drift.original, subject, request, Terms.after(variant.passes))
    variant.failure = next(iter(verification.failures), None)
    if not verification.problems:
        try:
            variant.drift = drift.of(subject)
        except RunError as error:
            variant.failure = str(error)


def _time(
    result: Sweep,
    original: Subject,
    built: list[tuple[Variant, Subject]],
    request: Request,
    seconds: float | None,
) -> None:
    if not built:
        return
    subjects = [original, *(subject for _, subject in built)]
    budget = (SECONDS_PER_MODEL if seconds is None else seconds) * len(subjects)
    benchmark = bench_subjects(subjects, request, budget)
    if result.original.latency_seconds is None:
        result.original.latency_seconds = benchmark.timings[0].latency_seconds
        result.timed_shapes = benchmark.shapes
    for (variant, _), timing in zip(built, benchmark.timings[1:], strict=True):
        variant.latency_seconds, variant.speed_up = timing.latency_seconds, timing.speed_up
