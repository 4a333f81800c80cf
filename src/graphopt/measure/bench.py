"""Times models against each other, each in a process of its own."""

import contextlib
import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphopt.analysis.fact import merged_shape
from graphopt.display import Displayed
from graphopt.errors import InputError, RunError
from graphopt.ir import Signature
from graphopt.measure import stopwatch
from graphopt.measure.paired import SpeedUp, interleave
from graphopt.measure.request import Request
from graphopt.measure.safety import check_runnable
from graphopt.measure.samples import Sampler
from graphopt.measure.subject import Subject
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


@dataclass(frozen=True)
class Benchmark(Displayed):
    timings: list[Timing]
    shapes: dict[str, tuple[int, ...]]
    generated: bool
    rounds: int


class Contestant:
    """One model, loaded in a worker. It is a Runner whose calls are timed."""

    def __init__(self, worker: Worker, subject: Subject, signature: Signature) -> None:
        self.worker, self.key = worker, str(subject.path)
        self.first_call_seconds = 0.0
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

    def time(self, count: int) -> float:
        return self.worker.call(stopwatch.time_calls, self.key, count)

    def close(self) -> None:
        self.worker.call(stopwatch.unload, self.key)


def bench_subjects(
    subjects: Sequence[Subject], request: Request, seconds: float | None = None
) -> Benchmark:
    signatures = [subject.signature(request.signature) for subject in subjects]
    for subject, signature in zip(subjects, signatures, strict=True):
        check_runnable(subject.model.program, signature, request.allow_side_effects)
    sampler = Sampler(subjects[0].model.program, _common(subjects, signatures), request)
    with contextlib.ExitStack() as stack:
        request.progress("Starting the workers")
        workers = [stack.enter_context(Worker()) for _ in subjects]
        for worker in workers:
            worker.wait()
        contestants: list[Contestant] = []
        for worker, subject, signature in zip(workers, subjects, signatures, strict=True):
            request.progress(f"Loading {subject.label}")
            try:
                contestants.append(Contestant(worker, subject, signature))
                if len(contestants) == 1:
                    sample, _ = sampler.first_accepted(contestants[0])
                else:
                    contestants[-1].run(signature, sample.feeds)
                contestants[-1].time(_WARM_UP_CALLS)
            except RunError as error:
                raise RunError(f"{subject.label} cannot be timed. {error}.") from error
        request.progress("Timing")
        budget = SECONDS_PER_MODEL * len(subjects) if seconds is None else seconds
        rounds = interleave([contestant.time for contestant in contestants], budget)
        timings = [
            Timing(
                subject.label,
                contestant.runtime,
                contestant.load_seconds,
                contestant.first_call_seconds,
                statistics.median(times),
                contestant.worker.call(stopwatch.peak_memory_bytes),
                None if times is rounds[0] else SpeedUp.of(rounds[0], times),
            )
            for subject, contestant, times in zip(subjects, contestants, rounds, strict=True)
        ]
    shapes = {name: array.shape for name, array in sample.feeds.items()}
    return Benchmark(timings, shapes, bool(sample.assumed), len(rounds[0]))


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
