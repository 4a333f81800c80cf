"""What following a report's advice gains on the clock."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np

import graphopt
from graphopt.analysis.entry_points import select_signature
from graphopt.cost.results import Suggestion
from graphopt.errors import RunError
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject, model_of
from graphopt.measure.timing.arena import Arena
from graphopt.measure.timing.paired import SpeedUp, Timer, interleave
from graphopt.measure.timing.workload import batched_inputs, with_batch
from graphopt.passes.jit_cluster import WHOLE

_LARGER_BATCH = 8


def measured_gains(
    model: Path, inputs: Path, advice: list[Suggestion], seconds: float
) -> list[tuple[Suggestion, float | None]]:
    """A pass is timed against the passes before it, and other advice against the original.

    The gain is None where one of the two does not run.
    """
    baselines, passes = {}, []
    with tempfile.TemporaryDirectory() as folder, Arena() as arena:
        timers = {None: _timer(arena, model, inputs)}
        for number, suggestion in enumerate(advice):
            path, feeds, baseline = Path(folder, str(number)), inputs, None
            if suggestion.kind == "batch":
                path, feeds = model, _larger(model, inputs, Path(folder, "batch.npz"))
            elif suggestion.kind == "xla":
                graphopt.rewrite(model, WHOLE, output=path, verify=False)
            else:
                baseline = passes[-1] if passes else None
                passes.append(suggestion)
                graphopt.rewrite(model, [each.action for each in passes], output=path, verify=False)
            baselines[suggestion] = baseline
            with contextlib.suppress(RunError):
                timers[suggestion] = _timer(arena, path, feeds)
        times = dict(zip(timers, interleave([*timers.values()], seconds), strict=True))

    def gain(each: Suggestion) -> float | None:
        if not {each, baselines[each]} <= times.keys():
            return None
        examples = _LARGER_BATCH if each.kind == "batch" else 1
        return examples * SpeedUp.of(times[baselines[each]], times[each]).ratio

    return [(each, gain(each)) for each in advice]


def _timer(arena: Arena, model: Path, inputs: Path) -> Timer:
    """In a process of its own, as in `bench`: a heap that other models have left hides the page
    faults of XLA's scratch memory, which can be a third of a call."""
    request = Request.of({"inputs": inputs})
    entrant = arena.admit(Subject(model, str(model), model_of(model, request)), request)
    entrant.meet(request.inputs)
    return lambda count: entrant.time(entrant.signature, [request.inputs] * count, None)


def _larger(model: Path, inputs: Path, output: Path) -> Path:
    feeds, signature = dict(np.load(inputs)), select_signature(graphopt.load(model).program)
    rows = len(feeds[min(batched_inputs(signature))])
    np.savez(output, **with_batch(signature, feeds, _LARGER_BATCH * rows))
    return output
