"""Whether XLA or mixed precision helps."""

from typing import Unpack

from graphopt.errors import InputError
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource, subject_of
from graphopt.measure.verification.randomness import random_source
from graphopt.search.advice.judging import judge
from graphopt.search.advice.measuring import measure_setups
from graphopt.search.advice.reasons import reasons
from graphopt.search.advice.results import Advice
from graphopt.workers.conditions import conditioned


@conditioned
def advise(
    model: ModelSource,
    *,
    calls: int | None = None,
    budget: float = 180.0,
    **options: Unpack[CallOptions],
) -> Advice:
    """Measure the model plain, under XLA, clustered, in mixed precision and in combinations.

    A model with grouped convolutions is also measured after the `depthwise` pass.

    `shapes` may be a list, with one mapping for each shape that the model will meet. With `calls`,
    compile time counts; without, the steady step decides. After about `budget` seconds, each
    setup meets only three of the shapes, and its compile figures are scaled up from them.
    """
    if calls is not None and calls < 1:
        raise InputError(f"--calls is {calls}. Give the number of calls to come, at least 1.")
    if not 0 <= budget < float("inf"):
        raise InputError(f"--budget is {budget}. Give a number of seconds.")
    request = Request.of(options, several_shapes=True)
    with subject_of(model, request) as subject:
        advice = measure_setups(subject, request, budget, calls)
        signature = subject.signature(request.signature)
        judge(advice, is_repeatable=random_source(subject.model.program, signature) is None)
    advice.reasons = list(reasons(advice))
    return advice
