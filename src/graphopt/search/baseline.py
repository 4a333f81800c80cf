"""The original model as the yardstick of a search: its workload, outputs and speed."""

import dataclasses
import math

import numpy as np

from graphopt.errors import RunError
from graphopt.measure.request import Request
from graphopt.measure.samples import Sample, Sampler
from graphopt.measure.subject import Subject
from graphopt.measure.worker import WorkerDiedError
from graphopt.runtimes import Arrays
from graphopt.search.arena import Arena, Entrant, Workload

CALLS_FOR_SEVERAL_SHAPES = 1000
_MEASURED_SHAPES = 3


@dataclasses.dataclass(frozen=True)
class Baseline:
    entrant: Entrant
    samples: list[Sample]
    expected: list[Arrays]
    has_free_batch: bool


def measure_baseline(
    arena: Arena, original: Subject, request: Request, calls: int | None
) -> Baseline:
    """Finds a loader and inputs that the model runs with, and sets the arena's workload."""
    signature = original.signature(request.signature)
    shape_sets = list({repr(sorted(s.items())): s for s in request.shape_sets}.values())
    if len(shape_sets) > 1 and calls is None:
        calls = CALLS_FOR_SEVERAL_SHAPES
    requests = [dataclasses.replace(request, shapes=s, more_shapes=()) for s in shape_sets]
    if len(requests) > 1:
        requests = [dataclasses.replace(each, inputs=None) for each in requests]
    samplers = [Sampler(original.model.program, signature, each) for each in requests]
    streams = [sampler.candidates() for sampler in samplers]
    attempts = [_spread(list(samples)) for samples in zip(*streams, strict=False)]
    errors: list[RunError] = []
    for target in original.targets():
        found = None
        for samples in attempts:
            arena.workload = Workload([s.feeds for s in samples], len(shape_sets), calls)
            entrant = Entrant(target, signature)
            try:
                found = Baseline(entrant, samples, arena.enter(entrant), samplers[0].has_free_batch)
            except WorkerDiedError as error:
                errors.append(error)
                break
            except RunError as error:
                errors.append(error)
                arena.leave(entrant)
            if found is not None and (_is_finite(found.expected) or samples is not attempts[0]):
                break
        if found is not None:
            feeds = [sample.feeds for sample in found.samples]
            arena.workload = Workload(feeds, len(shape_sets), calls)
            return found
    raise RunError(
        f"{original.label} does not run here, so it cannot be timed. {errors[0]}. Give real "
        "inputs with --inputs FILE.npz, or their shapes with --shape."
    )


def _spread(samples: list[Sample]) -> list[Sample]:
    """The smallest, the middle and the largest: compiling for each shape would eat the budget."""
    if len(samples) <= _MEASURED_SHAPES:
        return samples
    by_size = sorted(samples, key=lambda s: sum(math.prod(a.shape) for a in s.feeds.values()))
    return [by_size[len(by_size) // 2], by_size[0], by_size[-1]]


def _is_finite(runs: list[Arrays]) -> bool:
    arrays = (array for outputs in runs for array in outputs.values())
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f")
