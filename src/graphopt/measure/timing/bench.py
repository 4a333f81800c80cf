"""Times models against each other, each in a process of its own."""

import contextlib
import dataclasses
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphopt.analysis.fact import merged_shape
from graphopt.display import Displayed
from graphopt.errors import InputError, RunError
from graphopt.ir import Signature
from graphopt.measure import stopwatch
from graphopt.measure.request import Request
from graphopt.measure.safety import check_runnable
from graphopt.measure.samples import Sampler
from graphopt.measure.subject import Subject
from graphopt.measure.timing import batches
from graphopt.measure.timing.paired import SpeedUp, interleave
from graphopt.measure.worker import Worker, WorkerDiedError
from graphopt.runtimes import Arrays

SECONDS_PER_MODEL = 4.0
# An XLA cluster compiles on its second call.
_WARM_UP_CALLS = 2


@dataclass(frozen=True)
class Timing:
    model: str
    runtime: str
    load_seconds: float
    first_call_seconds: float
    latency_seconds: float
    """The median of the steady calls."""
    peak_memory_bytes: int
    """Of the whole process, TensorFlow included."""
    speed_up: SpeedUp | None
    """Over the first model."""
    compile_seconds: float = 0.0
    """What the first calls take beyond steady ones: Grappler's and XLA's work."""
    new_shape_seconds: float | None = None
    """The same for each further input shape. None when the model accepts no other."""
    calls_to_repay: int | None = None
    """After how many calls it has made up for compiling longer than the first model. None
    unless it is faster."""


@dataclass(frozen=True)
class Benchmark(Displayed):
    timings: list[Timing]
    shapes: dict[str, tuple[int, ...]]
    generated: bool
    rounds: int
    batch: int | None = None
    """The batch size, if one was asked for."""
    batches: list["Benchmark"] = dataclasses.field(default_factory=list)
    """One result for each batch size that was asked for. The other fields repeat the first."""


class Contestant:
    """One model, loaded in a worker. It is a Runner whose calls are timed."""

    def __init__(self, worker: Worker, subject: Subject, signature: Signature) -> None:
        self.worker, self.key = worker, str(subject.path)
        self.first_call_seconds = 0.0
        self.early_seconds: list[float] = []
        errors = []
        for target in subject.targets():
            try:
                self.load_seconds = worker.call(stopwatch.load, self.key, target, signature)
            except WorkerDiedError:
                raise
            except RunError as error:
                errors.append(error)
            else:
                self.runtime = target.runtime
                return
        raise errors[0]

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        self.first_call_seconds, outputs = self.worker.call(stopwatch.first_call, self.key, feeds)
        return outputs

    def warm_up(self) -> None:
        """Follows `run`."""
        later = [self.time(1) for _ in range(_WARM_UP_CALLS)]
        self.early_seconds = [self.first_call_seconds, *later]

    def compile_seconds(self, latency: float) -> float:
        first, second, *_ = self.early_seconds
        # A second call that is merely a little slow is noise.
        return max(first - latency, 0) + (second - latency if second > 2 * latency else 0)

    def time(self, count: int) -> float:
        return self.worker.call(stopwatch.time_calls, self.key, count)

    def close(self) -> None:
        self.worker.call(stopwatch.unload, self.key)


class _AtBatch:
    """A Runner that gives whatever it is fed one batch size."""

    def __init__(self, contestant: Contestant, size: int | None) -> None:
        self._contestant, self._size = contestant, size

    def resized(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        return (
            dict(feeds) if self._size is None else batches.with_batch(signature, feeds, self._size)
        )

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        return self._contestant.run(signature, self.resized(signature, feeds))

    def close(self) -> None:
        self._contestant.close()


def bench_subjects(
    subjects: Sequence[Subject],
    request: Request,
    seconds: float | None = None,
    batch_sizes: Sequence[int] = (),
    tries_new_shape: bool = False,
) -> Benchmark:
    signatures = [subject.signature(request.signature) for subject in subjects]
    for subject, signature in zip(subjects, signatures, strict=True):
        check_runnable(subject.model.program, signature, request.allow_side_effects)
    common = _common(subjects, signatures)
    if batch_sizes:
        batches.check_free_batch(common)
    sampler = Sampler(subjects[0].model.program, common, request)
    budget = SECONDS_PER_MODEL * len(subjects) if seconds is None else seconds
    with contextlib.ExitStack() as stack:
        contestants = _load(stack, subjects, signatures, request)
        results: list[Benchmark] = []
        sizes: list[int | None] = [*batch_sizes] or [None]
        for size in sizes:
            request.progress("Timing" if size is None else f"Timing batch {size}")
            leader = _AtBatch(contestants[0], size)
            for subject, contestant in zip(subjects, contestants, strict=True):
                with _blaming(subject):
                    if contestant is contestants[0]:
                        sample, _ = sampler.first_accepted(leader, size or 1)
                        feeds = leader.resized(common, sample.feeds)
                    else:
                        contestant.run(common, feeds)
                    contestant.warm_up()
            rounds = interleave([contestant.time for contestant in contestants], budget)
            timings = _timings(subjects, contestants, rounds)
            shapes = {name: array.shape for name, array in feeds.items()}
            results.append(Benchmark(timings, shapes, bool(sample.assumed), len(rounds[0]), size))
        if len(results) > 1:
            # Each later batch size was a new shape.
            costs = [[t.compile_seconds for t in result.timings] for result in results[1:]]
            results = list(map(_with_shape_costs, results, [costs[0], *costs]))
        elif tries_new_shape and (other := batches.with_new_shape(common, feeds)):
            request.progress("Timing a new input shape")
            results = [
                _with_shape_costs(results[0], [_shape_cost(c, common, other) for c in contestants])
            ]
    return dataclasses.replace(results[0], batches=results if batch_sizes else [])


def _load(
    stack: contextlib.ExitStack,
    subjects: Sequence[Subject],
    signatures: Sequence[Signature],
    request: Request,
) -> list[Contestant]:
    request.progress("Starting the workers")
    workers = [stack.enter_context(Worker()) for _ in subjects]
    for worker in workers:
        worker.wait()
    contestants = []
    for worker, subject, signature in zip(workers, subjects, signatures, strict=True):
        request.progress(f"Loading {subject.label}")
        with _blaming(subject):
            contestants.append(Contestant(worker, subject, signature))
    return contestants


@contextlib.contextmanager
def _blaming(subject: Subject) -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise RunError(f"{subject.label} cannot be timed. {error}.") from error


def _timings(
    subjects: Sequence[Subject], contestants: Sequence[Contestant], rounds: list[list[float]]
) -> list[Timing]:
    timings: list[Timing] = []
    for subject, contestant, times in zip(subjects, contestants, rounds, strict=True):
        latency = statistics.median(times)
        timing = Timing(
            subject.label,
            contestant.runtime,
            contestant.load_seconds,
            contestant.first_call_seconds,
            latency,
            contestant.worker.call(stopwatch.peak_memory_bytes),
            SpeedUp.of(rounds[0], times) if timings else None,
            contestant.compile_seconds(latency),
        )
        repaid = calls_to_repay(timings[0], timing) if timings else None
        timings.append(dataclasses.replace(timing, calls_to_repay=repaid))
    return timings


def calls_to_repay(baseline: Timing, timing: Timing) -> int | None:
    speed_up = timing.speed_up
    if speed_up is None or speed_up.ratio <= 1 or speed_up.within_noise:
        return None
    saved = baseline.latency_seconds * (1 - 1 / speed_up.ratio)
    return math.ceil(max(timing.compile_seconds - baseline.compile_seconds, 0) / saved)


def _shape_cost(contestant: Contestant, signature: Signature, feeds: Arrays) -> float | None:
    try:
        contestant.run(signature, feeds)
        contestant.warm_up()
    except RunError:
        return None  # The signature may promise more freedom than the graph has.
    return contestant.compile_seconds(min(contestant.early_seconds))


def _with_shape_costs(result: Benchmark, costs: Sequence[float | None]) -> Benchmark:
    timings = [
        dataclasses.replace(timing, new_shape_seconds=cost)
        for timing, cost in zip(result.timings, costs, strict=True)
    ]
    return dataclasses.replace(result, timings=timings)


def _common(subjects: Sequence[Subject], signatures: Sequence[Signature]) -> Signature:
    """The first signature, with input shapes that every model accepts."""
    inputs = dict(signatures[0].inputs)
    for subject, signature in zip(subjects, signatures, strict=True):
        if signature.inputs.keys() != inputs.keys():
            raise InputError(
                f"{subject.label} takes {', '.join(signature.inputs) or 'no inputs'}, but "
                f"{subjects[0].label} takes {', '.join(inputs) or 'none'}. Time them separately."
            )
        for name, ref in signature.inputs.items():
            shape = merged_shape(inputs[name].shape, ref.shape)
            inputs[name] = dataclasses.replace(inputs[name], shape=shape)
    return dataclasses.replace(signatures[0], inputs=inputs)
