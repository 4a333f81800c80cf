"""What a search tried, and what came of it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from graphopt.api.optimizing import OptimizeResult
from graphopt.report import text
from graphopt.report.benchmark import describe, speed_up_json
from graphopt.report.passes import caveats_json
from graphopt.report.verification import verification_json, verification_text
from graphopt.search.outcome import Trial
from graphopt.targets.tensorflow import TENSORFLOW


def optimization_text(result: OptimizeResult) -> Iterator[RenderableType]:
    source = "generated inputs, with assumed shapes" if result.generated else "the given inputs"
    yield text.line(f"Timed on {source}: {'; '.join(map(text.shapes, result.shapes))}")
    if result.calls is not None:
        yield text.line(f"Compiling for each shape is counted, spread over {result.calls} calls.")
    if result.trials:
        yield text.table(["Change", "Outcome", "Step", "Total"], map(_row, result.trials), left=2)
    if result.untried:
        yield text.line(f"The budget left {result.untried} change(s) untried.")
    yield from map(text.warning, result.warnings)
    yield from verification_text(result.verification)
    recipe = result.recipe
    if not recipe.passes and recipe.target == TENSORFLOW.name:
        within = " within this budget" if result.untried else ""
        yield text.line(f"The model is already as fast as it gets{within}.", "bold")
        return
    yield text.line(f"Passes: {' '.join(map(str, recipe.passes)) or 'none'} ({recipe.target})")
    yield text.line("The gain holds for the shapes timed. Repeat --shape to tune for others too.")
    before, after = map(text.duration, (result.original_seconds, result.optimized_seconds))
    yield text.line(f"Speed-up: {describe(result.speed_up)}; {before} to {after}", "bold")


def _row(trial: Trial) -> list[str]:
    return [
        trial.change if trial.target == TENSORFLOW.name else f"{trial.target}: {trial.change}",
        f"{trial.verdict}: {trial.reason}" if trial.reason else trial.verdict,
        f"{trial.gain.ratio:.2f}x" if trial.gain else "",
        f"{trial.speed_up:.2f}x" if trial.speed_up else "",
    ]


def optimization_json(result: OptimizeResult) -> dict[str, Any]:
    return {
        "output": result.output,
        "target": result.recipe.target,
        "passes": result.recipe.to_json()["passes"],
        "speed_up": speed_up_json(result.speed_up),
        "original_seconds": result.original_seconds,
        "optimized_seconds": result.optimized_seconds,
        "shapes": result.shapes,
        "generated": result.generated,
        "calls": result.calls,
        "trials": [
            {**dataclasses.asdict(trial), "gain": speed_up_json(trial.gain)}
            for trial in result.trials
        ],
        "untried": result.untried,
        "elapsed_seconds": result.elapsed_seconds,
        "warnings": result.warnings,
        "caveats": caveats_json(result.caveats),
        "verification": verification_json(result.verification),
    }
