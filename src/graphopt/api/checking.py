"""Comparing and timing models."""

import contextlib
from collections.abc import Iterable
from typing import Unpack

from graphopt.errors import InputError
from graphopt.measure.batches import batch_sizes
from graphopt.measure.bench import Benchmark, bench_subjects
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource, subject_of
from graphopt.measure.verification import Verification
from graphopt.measure.verify import verify_subjects


def verify(
    reference: ModelSource,
    candidate: ModelSource,
    *,
    tolerance: float | None = None,
    **options: Unpack[CallOptions],
) -> Verification:
    """Run both models on the same inputs and compare their outputs.

    `tolerance` is a share of each output's largest magnitude: 1e-4 by default, and more for a
    model that computes in half precision. A mismatch is a result, not an error.
    """
    request = Request.of(options)
    with subject_of(reference, request) as first, subject_of(candidate, request) as second:
        return verify_subjects(first, second, request, tolerance)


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
        return bench_subjects(subjects, request, seconds, sizes, tries_new_shape=True)
