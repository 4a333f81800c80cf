"""Comparing and timing models."""

import contextlib
from collections.abc import Iterable
from typing import Unpack

from graphopt.errors import InputError
from graphopt.measure.bridged import like_original
from graphopt.measure.caveats import caveats_of
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource, subject_of
from graphopt.measure.timing.bench import Benchmark, bench_subjects
from graphopt.measure.timing.workload import batch_sizes
from graphopt.measure.verification import host_pairs
from graphopt.measure.verification.results import Verification
from graphopt.measure.verification.verdicts import Terms
from graphopt.measure.verification.verify import verify_subjects


def verify(
    reference: ModelSource,
    candidate: ModelSource,
    *,
    tolerance: float | None = None,
    **options: Unpack[CallOptions],
) -> Verification:
    """Run both models on the same inputs, then at other sizes and values, and compare them.

    `tolerance` is a share of each output's scale: 1e-4 by default, and more for an output that
    is computed in half precision. A mismatch is a result, not an error.
    """
    request = Request.of(options)
    host_pairs.warm_up()
    with subject_of(reference, request) as first, subject_of(candidate, request) as second:
        called = like_original(second, first, request.signature)
        if called is not second and not second.target:
            request = request.about(called.signature(None))
        result = verify_subjects(first, called, request, Terms(tolerance))
    result.caveats = caveats_of(second.model)
    result.warnings += [caveat.text for caveat in result.caveats]
    return result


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
