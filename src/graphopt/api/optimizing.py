"""Finding the fastest equivalent of a model on this machine."""

import contextlib
import math
import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Unpack, get_args

from graphopt.analysis.entry_points import select_signature
from graphopt.api.optimization import OptimizeResult as OptimizeResult
from graphopt.api.optimization import Run, terms_of
from graphopt.errors import InputError
from graphopt.formats import atomic
from graphopt.formats.model import Model
from graphopt.measure.hosts import WorkerHost
from graphopt.measure.quality.examples import Data
from graphopt.measure.quality.guard import Guard
from graphopt.measure.quality.metrics import Function
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.safety import keeps_state
from graphopt.measure.subject import ModelSource, subject_of
from graphopt.measure.timing.arena import Arena
from graphopt.measure.timing.workload import Workload
from graphopt.rewriting.results import Fidelity
from graphopt.scratch import Folder
from graphopt.search.lossy.frontier import Minimize
from graphopt.search.lossy.terms import BUDGET_SECONDS
from graphopt.search.outcome import DEFAULT_BUDGET_SECONDS, Goal
from graphopt.search.schedule import Schedule
from graphopt.targets import Target, all_targets, find_target
from graphopt.targets.tensorflow import TENSORFLOW
from graphopt.workers.conditions import conditioned

_FASTEST = "fastest"


@conditioned
def optimize(
    model: ModelSource,
    *,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    target: str | None = None,
    budget: float | None = None,
    calls: int | None = None,
    allow: Fidelity = "exact",
    tolerance: float | None = None,
    data: Data | None = None,
    metric: str | Function | None = None,
    labels: str | None = None,
    max_drop: float | None = None,
    minimize: Minimize = "latency",
    compile_every_shape: bool = False,
    afresh: bool = False,
    **options: Unpack[CallOptions],
) -> OptimizeResult:
    """Try rewrites for up to `budget` seconds, and keep those that the clock confirms.

    Compiled code runs only for the timed shapes, unless `compile_every_shape` is set.
    It goes on where the last search of this model on this machine stopped, unless `afresh` is set.
    With `calls`, or a list of `shapes`, the time spent compiling counts too. `allow="approximate"`
    admits passes that change the outputs by up to `tolerance` of their scale. The `target` is
    "serving" for a model that is laid out for TF Serving, and otherwise "tensorflow". With one that
    converts, `output` is required, and gets the extension of the runtime that was chosen.

    With `data`, the limit is `max_drop` in `metric` instead, and the default budget 900 and not
    300. The search then also chooses a quantisation, and by default the runtime, to `minimize`
    the latency or the size. `allow="changes-model"` lets it narrow the MLPs too.
    """
    guard = Guard.of(data, metric, labels, max_drop)
    if budget is None:
        budget = DEFAULT_BUDGET_SECONDS if data is None else BUDGET_SECONDS
    _check(budget, calls, minimize)
    _check_limit(allow, tolerance, guard, minimize)
    schedule, request = Schedule(budget), Request.of(options, several_shapes=True)
    path = None if output is None else Path(output)
    outputs = _outputs(path, chosen_targets(target, model, path, request.train, data is not None))
    # The worker imports TensorFlow while this process reads the model.
    with contextlib.ExitStack() as stack:
        arena = stack.enter_context(Arena(WorkerHost()))
        original = stack.enter_context(subject_of(model, request))
        sources = [original.model.source, original.model.given_path]
        if original.target is not None:
            raise InputError(
                f"{model} is already converted. Give the SavedModel that it came from."
            )
        for each, path in outputs.items():
            each.check_source(original.model)
            if path is not None:
                atomic.check_output(path, sources, force)
        program = original.model.program
        routed = {route: outputs[each] for each in outputs for route in each.routes(program)}
        stem = next((path.stem for each, path in routed.items() if path and each.converts), "model")
        is_approximate = allow == "approximate" and data is None
        goal = Goal(calls, tolerance, is_approximate, request.train, tuple(routed), stem)
        goal = replace(goal, compiles_every_shape=compile_every_shape, afresh=afresh)
        terms = None
        if data is not None:
            scratch = stack.enter_context(Folder())
            terms, request = terms_of(original, request, guard, minimize, allow, scratch)
        run = stack.enter_context(contextlib.closing(Run(original, request, goal, arena, schedule)))
        result, winner, files = run.exact() if terms is None else run.lossy(terms)
        result.output = routed[winner]
        result.model = _furnished(result.model, winner, request, arena.workload)
        request.progress("Writing the result")
        if result.output is not None and files is None:
            result.model.save(result.output, force=force)
        elif result.output is not None and files is not None:
            with atomic.staged(result.output, sources, force) as draft:
                for file in files.iterdir():
                    shutil.move(file, draft.with_name(file.name))
    result.elapsed_seconds = schedule.elapsed
    return result


def _check(budget: float, calls: int | None, minimize: str) -> None:
    if not 0 < budget < math.inf:
        raise InputError(f"The budget is {budget}. Give a positive number of seconds.")
    if calls is not None and calls < 1:
        raise InputError(f"The number of calls is {calls}. Give at least 1.")
    if minimize not in get_args(Minimize):
        raise InputError(f"Cannot minimize {minimize}. Choose latency or size.")


def _check_limit(allow: str, tolerance: float | None, guard: Guard, minimize: str) -> None:
    on_data = "--data FILE.npz --metric top1 --max-drop 0.01"
    if allow not in get_args(Fidelity):
        raise InputError(f"Cannot allow {allow}. Choose exact or approximate, or changes-model.")
    if guard.data is not None:
        if allow == "exact" or guard.max_drop is None:
            raise InputError(
                "--data is for a search that may lose accuracy. Give --allow approximate "
                "and --max-drop."
            )
    elif allow == "changes-model" or minimize == "size":
        flag = "--minimize size" if minimize == "size" else "--allow changes-model"
        raise InputError(f"{flag} needs a limit on your data. Add, for example, {on_data}.")
    elif allow == "approximate" and tolerance is None:
        raise InputError(
            "Approximate passes need a limit. Add, for example, --tolerance 0.01, or for int8, "
            f"{on_data}."
        )


def chosen_targets(
    name: str | None, model: ModelSource, output: Path | None, train: bool, has_data: bool = False
) -> list[Target]:
    """The runtimes that may win."""
    every = all_targets("optimize")
    if train and has_data:
        raise InputError("--data is for a model's outputs. Leave out --data or --train.")
    if name is None:
        source = model.given_path if isinstance(model, Model) else Path(model)
        meant = [t for t in every if not train and t.is_meant(source, output)]
        if meant or not has_data:
            return meant[:1] or [TENSORFLOW]
    if name is None or name == _FASTEST:
        chosen = [target for target in every if target.competes]
    else:
        chosen = [find_target(name, "optimize", _FASTEST)]
        chosen[0].check_installed()
    if train and chosen != [TENSORFLOW]:
        raise InputError("Only TensorFlow trains. Leave out --target or --train.")
    return chosen


def _outputs(path: Path | None, chosen: list[Target]) -> dict[Target, Path | None]:
    """Where the result goes, for each runtime that may win."""
    if not any(target.converts for target in chosen):
        return dict.fromkeys(chosen, path)
    if path is None:
        raise InputError("The result for that target may be a file. Give an output path.")
    suffixes = [target.suffix for target in all_targets("optimize")]
    stem = path.with_suffix("") if path.suffix in suffixes else path
    return {target: Path(f"{stem}{target.suffix}") for target in chosen}


def _furnished(model: Model, target: Target, request: Request, workload: Workload) -> Model:
    """A target may replay the user's calls, so it gets none that would change the model."""
    signature = select_signature(model.program, request.signature)
    is_repeatable = request.inputs is not None and not keeps_state(model.program, signature)
    calls = workload.feeds if is_repeatable else []
    return replace(model, side_files=target.side_files(model, signature, calls))
