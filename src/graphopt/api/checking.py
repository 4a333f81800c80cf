"""Comparing and timing models."""

import contextlib
from collections.abc import Iterable
from typing import Unpack

from graphopt.analysis.releases import age_of
from graphopt.errors import InputError
from graphopt.measure.bridged import like_original
from graphopt.measure.caveats import caveats_of
from graphopt.measure.quality.examples import Data
from graphopt.measure.quality.guard import Guard
from graphopt.measure.quality.metrics import Function
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource, Subject, subject_of
from graphopt.measure.timing.bench import Benchmark, bench_subjects
from graphopt.measure.timing.workload import batch_sizes
from graphopt.measure.verification import host_pairs
from graphopt.measure.verification.pairing import narrowed_to
from graphopt.measure.verification.results import Verification
from graphopt.measure.verification.verdicts import Terms
from graphopt.measure.verification.verify import verify_subjects
from graphopt.workers.conditions import conditioned


@conditioned
def verify(
    reference: ModelSource,
    candidate: ModelSource,
    *,
    tolerance: float | None = None,
    data: Data | None = None,
    metric: str | Function | None = None,
    labels: str | None = None,
    max_drop: float | None = None,
    **options: Unpack[CallOptions],
) -> Verification:
    """Run both models on the same inputs, then at other sizes and values, and compare them.

    `tolerance` is a share of each output's scale: 1e-4 by default, and more for an output that
    is computed in half precision. A mismatch is a result, not an error.

    With `data`, the models are compared by the `metric` on those examples instead, and the result
    is `ok` unless the drop exceeds `max_drop`.
    """
    request, guard = Request.of(options), Guard.of(data, metric, labels, max_drop)
    if data is None:
        host_pairs.warm_up()
    elif tolerance is not None or request.train:
        raise InputError("--data compares by --metric. Leave out --tolerance and --train.")
    with subject_of(reference, request) as first, subject_of(candidate, request) as second:
        called = like_original(second, first, request.signature)
        if called is not second and not second.target:
            request = request.about(called.signature(None))
        if data is None:
            result = verify_subjects(first, called, request, Terms(tolerance))
        else:
            result = _on_data(first, called, guard, request)
    result.caveats = caveats_of(
        second.model, age_of((second if first.target else first).model.program)
    )
    result.warnings += [caveat.text for caveat in result.caveats]
    return result


def _on_data(first: Subject, second: Subject, guard: Guard, request: Request) -> Verification:
    own, other = (s.signature(None if s.target else request.signature) for s in (first, second))
    if own.inputs.keys() != other.inputs.keys():
        taken = (", ".join(signature.inputs) for signature in (own, other))
        return Verification(problems=["One model takes {}, and the other {}.".format(*taken)])
    examples = guard.examples(narrowed_to(own, other), request)
    return Verification(quality=guard.measured(first, second, examples, request))


@conditioned
def bench(
    *models: ModelSource,
    seconds: float | None = None,
    batch: Iterable[int] | int | str | None = None,
    **options: Unpack[CallOptions],
) -> Benchmark:
    """Time the models in turns for about `seconds`, and compare each with the first.

    With `batch`, such as [1, 8, 32], that is done for each of those batch sizes.
    """
    if not models:
        raise InputError("There is nothing to time. Give at least one model.")
    request, sizes = Request.of(options), batch_sizes(batch)
    with contextlib.ExitStack() as stack:
        subjects = [stack.enter_context(subject_of(model, request)) for model in models]
        subjects[1:] = [like_original(s, subjects[0], request.signature) for s in subjects[1:]]
        return bench_subjects(subjects, request, seconds, sizes, tries_new_shape=True)
