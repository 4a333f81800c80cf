"""Measuring where a model's time goes."""

from typing import Unpack

from graphopt.cost import find_device
from graphopt.cost.profiles import DeviceSource
from graphopt.errors import InputError
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource, subject_of
from graphopt.measure.timing.profiling import Profile, profile_subject
from graphopt.measure.timing.workload import samplers_of
from graphopt.search import forecast
from graphopt.workers import conditions
from graphopt.workers.conditions import conditioned


@conditioned
def profile(
    model: ModelSource,
    *,
    device: DeviceSource = None,
    calls: int = 3,
    advice: bool = False,
    **options: Unpack[CallOptions],
) -> Profile:
    """Run `calls` calls under the runtime's profiler, and set each kernel beside its prediction.

    With `advice`, passes are tried on a copy, as in `estimate`. A converted file has neither
    predictions nor such advice.
    """
    if calls < 1:
        raise InputError(f"The number of calls is {calls}. Give at least 1.")
    request, chosen = Request.of(options), find_device(device)
    if conditions.current().on == "gpu":
        raise InputError("A profile holds only the CPU's kernels. Time the GPU with `bench`.")
    with conditions.changed(on="cpu"), subject_of(model, request) as subject:
        if subject.target is not None and device is not None:
            raise InputError(
                f"{subject.label} is a model for {subject.target.name}, whose time is not "
                "predicted. Leave out --device."
            )
        result, feeds = profile_subject(subject, request, chosen, calls)
        if advice and (estimate := result.estimate):
            program, signature = subject.model.program, subject.signature(request.signature)
            batched = samplers_of(program, signature, request)[0].outline().batched
            question = forecast.Question(
                subject.model, request, feeds, batched, chosen, estimate.time_model, None
            )
            estimate.advice, estimate.untried = forecast.advise(question, estimate)
        return result
