"""Predicting where a model's time goes, and calibrating that."""

import math
import os
from pathlib import Path
from typing import Unpack, get_args

from graphopt.analysis.entry_points import select_signature
from graphopt.cost import Device, Estimate, find_device, host
from graphopt.cost.profiles import DeviceSource, profile_text, stored_path
from graphopt.cost.results import TimeModel
from graphopt.errors import InputError
from graphopt.formats import atomic
from graphopt.ir.types import format_shape
from graphopt.measure.calibration import fit, measure_machine
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource, model_of
from graphopt.measure.timing.workload import samplers_of
from graphopt.passes.no_xla.stablehlo import opened
from graphopt.progress import Progress, silent
from graphopt.search import forecast
from graphopt.targets import find_target
from graphopt.workers import conditions
from graphopt.workers.conditions import conditioned


@conditioned
def estimate(
    model: ModelSource,
    *,
    device: DeviceSource = None,
    time_model: TimeModel = "roofline",
    trips: int | None = None,
    memory_bytes: int | None = None,
    advice: bool = False,
    target: str = "tensorflow",
    **options: Unpack[CallOptions],
) -> Estimate:
    """Count a call's arithmetic and memory, and predict its time, without running the model.

    `device` is a preset, a stored profile or a file; by default, this machine. `trips` is for loops
    whose length the graph does not fix. With `memory_bytes`, the result has the largest batch that
    fits. With `advice`, passes are tried on a copy, which takes a few seconds. The call is priced
    in the model's usual loader, or as the `target` makes it.
    """
    if time_model not in get_args(TimeModel):
        raise InputError(f"There is no time model {time_model}. Choose roofline or grappler.")
    if trips is not None and trips < 0:
        raise InputError(f"A loop cannot run {trips} times. Give 0 or more.")
    request, chosen = Request.of(options), find_device(device)
    runtime = find_target(target, "cost")
    if request.train and runtime.session:
        raise InputError(f"A model does not train under {target}. Leave out --target or --train.")
    loaded = model_of(model, request)
    runtime.check_source(loaded)
    signature = select_signature(loaded.program, request.signature)
    if not signature.outputs:
        raise InputError("The graph has no output to estimate. Name one with --outputs.")
    outline = samplers_of(loaded.program, signature, request)[0].outline()
    question = forecast.Question(
        loaded, request, outline.inputs, outline.batched, chosen, time_model, trips, runtime
    )
    request.progress("Counting")
    result = question.answer()
    result.assumptions[:0] = [
        f"The input {key} has the shape {format_shape(result.shapes[key])}; set it with --shape."
        for key in outline.guessed
    ]
    result.caveats += [
        f"A part is not counted, since {why}." for why in opened(loaded.program).declined
    ]
    if not runtime.has_xla and any(op.is_compiled for op in result.ops):
        result.caveats.append(
            f"The time is that with XLA, which is off under {target}. Apply `--pass no-xla`, and "
            "price the result."
        )
    if runtime.session and not chosen.session_seconds:
        result.caveats.append("The device has no figures for a Session, so --target changes none.")
    if memory_bytes is not None:
        result.largest_batch = forecast.largest_batch(question, memory_bytes)
    if advice and time_model == "roofline":
        result.advice, result.untried = forecast.advise(question, result)
    return result


def calibrate(
    *,
    name: str | None = None,
    output: str | os.PathLike[str] | None = None,
    seconds: float = 180.0,
    progress: Progress = silent,
) -> Device:
    """Time synthetic ops and networks for at most about `seconds`, and store the profile.

    The profile becomes this machine's default. With `name` it is stored under that name instead,
    and with `output` in that file.
    """
    if not 0 <= seconds < math.inf:
        raise InputError(f"Cannot calibrate for {seconds} seconds. Give a positive number.")
    path = profile_path(name, output)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    with conditions.changed(on="cpu"), atomic.rewritten(path) as draft:
        device = fit(measure_machine(seconds, progress), name or "this machine")
        draft.write_text(profile_text(device), encoding="utf-8")
    return device


def profile_path(name: str | None, output: str | os.PathLike[str] | None) -> Path:
    return stored_path(name or host.profile_name()) if output is None else Path(output)
