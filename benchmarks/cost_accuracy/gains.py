"""What following a report's advice gains on the clock."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np

import graphopt
from benchmarks.cost_accuracy.clock import Clock
from graphopt.analysis.entry_points import select_signature
from graphopt.cost.results import Suggestion
from graphopt.errors import RunError
from graphopt.measure.timing.workload import batched_inputs, with_batch
from graphopt.passes.jit_cluster import WHOLE

_LARGER_BATCH = 8


def measured_gains(
    model: Path, inputs: Path, advice: list[Suggestion], seconds: float
) -> list[tuple[Suggestion, float]]:
    """A pass is timed against the passes before it, and other advice against the original."""
    clock, baselines, passes = Clock(), {}, []
    clock.add(None, model, inputs)
    with tempfile.TemporaryDirectory() as folder:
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
            with contextlib.suppress(RunError):
                clock.add(suggestion, path, feeds)
                baselines[suggestion] = baseline
        clock.run(seconds)
    times = clock.latencies()
    return [
        (each, times[baseline] / times[each] * (_LARGER_BATCH if each.kind == "batch" else 1))
        for each, baseline in baselines.items()
    ]


def _larger(model: Path, inputs: Path, output: Path) -> Path:
    feeds, signature = dict(np.load(inputs)), select_signature(graphopt.load(model).program)
    rows = len(feeds[min(batched_inputs(signature))])
    np.savez(output, **with_batch(signature, feeds, _LARGER_BATCH * rows))
    return output
