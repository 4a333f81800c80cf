"""Times models against each other, each in a process of its own."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from graphopt.display import Displayed
from graphopt.errors import InputError, RunError
from graphopt.ir import Signature
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject
from graphopt.measure.timing.arena import Arena, Entrant, blaming
from graphopt.measure.timing.paired import SpeedUp
from graphopt.measure.timing.workload import (
    check_free_batch,
    find_workload,
    samplers_of,
    with_new_shape,
)
from graphopt.measure.verification.pairing import narrowed_to
from graphopt.workers.conditions import On, device

SECONDS_PER_MODEL = 4.0
_ROUNDS = 8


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
    on: On = "cpu"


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
    on: On = dataclasses.field(default_factory=device)
    """Where TensorFlow ran."""


def bench_subjects(
    subjects: Sequence[Subject],
    request: Request,
    seconds: float | None = None,
    batch_sizes: Sequence[int] = (),
    tries_new_shape: bool = False,
) -> Benchmark:
    common = _common(subjects, [subject.signature(request.signature) for subject in subjects])
    if batch_sizes:
        check_free_batch(common)
    samplers = samplers_of(subjects[0].model.program, common, request)
    budget = SECONDS_PER_MODEL * len(subjects) if seconds is None else seconds
    request.progress("Starting the workers")
    with Arena(workers=len(subjects)) as arena:
        request.progress("Loading")
        entrants = {arena.admit(subject, request): subject.label for subject in subjects}
        results: list[Benchmark] = []
        sizes: list[int | None] = [*batch_sizes] or [None]
        for size in sizes:
            request.progress("Timing" if size is None else f"Timing batch {size}")
            for index, (entrant, label) in enumerate(entrants.items()):
                with blaming(label):
                    if not index:
                        arena.workload = find_workload(entrant, common, samplers, size)
                    entrant.enter()
            workload, rounds = arena.workload, arena.race(list(entrants), budget, _ROUNDS)
            timings = _timings(entrants, rounds)
            results.append(
                Benchmark(timings, workload.shapes[0], workload.generated, len(rounds[0]), size)
            )
        other = with_new_shape(common, workload.feeds[0])
        if tries_new_shape and other and len(results) == 1:
            request.progress("Timing a new input shape")
            for entrant in entrants:
                # The signature may promise more freedom than the graph has.
                with contextlib.suppress(RunError):
                    entrant.meet(other)
    for result in results:
        result.timings[:] = [
            dataclasses.replace(timing, new_shape_seconds=entrant.new_shape_seconds)
            for timing, entrant in zip(result.timings, entrants, strict=True)
        ]
    return dataclasses.replace(results[0], batches=results if batch_sizes else [])


def _timings(entrants: Mapping[Entrant, str], rounds: list[list[float]]) -> list[Timing]:
    timings: list[Timing] = []
    for (entrant, label), times in zip(entrants.items(), rounds, strict=True):
        *_, start = entrant.starts.values()
        speed_up, repaid = SpeedUp.of(rounds[0], times) if timings else None, None
        if speed_up is not None and not speed_up.within_noise:
            debt = start.compile_seconds - timings[0].compile_seconds
            repaid = speed_up.break_even(timings[0].latency_seconds, debt)
        timings.append(
            Timing(
                label,
                entrant.loader.runtime,
                entrant.load_seconds,
                start.first_seconds,
                entrant.latency_seconds,
                entrant.peak_memory_bytes(),
                speed_up,
                start.compile_seconds,
                calls_to_repay=repaid,
                on=device() if entrant.loader.uses_tensorflow else "cpu",
            )
        )
    return timings


def _common(subjects: Sequence[Subject], signatures: Sequence[Signature]) -> Signature:
    """The first signature, with input shapes that every model accepts."""
    inputs = signatures[0].inputs
    for subject, signature in zip(subjects, signatures, strict=True):
        if signature.inputs.keys() != inputs.keys():
            raise InputError(
                f"{subject.label} takes {', '.join(signature.inputs) or 'no inputs'}, but "
                f"{subjects[0].label} takes {', '.join(inputs) or 'none'}. Time them separately."
            )
    return reduce(narrowed_to, signatures)
