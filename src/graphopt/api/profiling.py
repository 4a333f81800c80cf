"""Measuring where a model's time goes."""

from typing import Unpack

from graphopt.cost import find_device
from graphopt.cost.profiles import DeviceSource
from graphopt.errors import InputError
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource, subject_of
from graphopt.measure.timing.profiling import Profile, profile_subject
from graphopt.workers import conditions
from graphopt.workers.conditions import conditioned


@conditioned
def profile(
    model: ModelSource,
    *,
    device: DeviceSource = None,
    calls: int = 3,
    **options: Unpack[CallOptions],
) -> Profile:
    """Run `calls` calls under TensorFlow's profiler, and set each kernel beside its prediction."""
    if calls < 1:
        raise InputError(f"The number of calls is {calls}. Give at least 1.")
    request, chosen = Request.of(options), find_device(device)
    if conditions.current().on == "gpu":
        raise InputError("A profile holds only the CPU's kernels. Time the GPU with `bench`.")
    with conditions.changed(on="cpu"), subject_of(model, request) as subject:
        if subject.target is not None:
            raise InputError(f"{subject.label} does not run in TensorFlow. Time it with `bench`.")
        return profile_subject(subject, request, chosen, calls)
