"""What a search tried, and what came of it."""

from collections.abc import Iterator

from rich.console import RenderableType

from graphopt.api.optimizing import OptimizeResult
from graphopt.live.accelerated import Accelerated
from graphopt.measure.timing.footprint import Footprint
from graphopt.report import text
from graphopt.report.benchmark import inputs_text
from graphopt.report.frontier import frontier_text, quantization_text
from graphopt.report.passes import pass_text
from graphopt.report.verification import verification_text
from graphopt.search.outcome import Trial
from graphopt.targets import find_target
from graphopt.targets.tensorflow import TENSORFLOW

TRIAL_HEADINGS = ["Change", "Outcome", "Step", "Total"]


def optimization_text(result: OptimizeResult) -> Iterator[RenderableType]:
    recipe = result.recipe
    is_changed = bool(recipe.passes) or find_target(recipe.target, "optimize").converts
    if is_changed:
        before, after = map(text.duration, (result.original_seconds, result.optimized_seconds))
        yield text.line(f"Speed-up: {result.speed_up}; {before} to {after}", "bold")
        yield text.line(f"Passes: {' '.join(map(str, recipe.passes)) or 'none'} ({recipe.target})")
        yield from quantization_text(recipe.quantization)
    else:
        why = "No gain was confirmed" if result.shortfall else "Nothing was faster beyond the noise"
        yield text.line(f"{why}, so the model is unchanged.", "bold")
    yield from verification_text(result.verification, result.warnings)
    yield text.line("")
    yield from _search_text(result)
    if is_changed and (old := result.original_footprint) and (new := result.optimized_footprint):
        rows = [["Original", *_cells(old)], ["Result", *_cells(new)]]
        yield text.line("")
        yield text.table(["", "Load", "First call", "Files", "Memory"], rows)
    if is_changed:
        yield text.line(
            "The gain holds for the shapes timed. Repeat --shape to tune for others too."
        )
    if (shortfall := result.shortfall) is not None:
        left = [f"{result.untried} change(s) untried"] if result.untried else []
        left += (
            [f"a gain of {shortfall.unconfirmed:.2f}x unconfirmed"] if shortfall.unconfirmed else []
        )
        yield text.line(
            f"The budget left {' and '.join(left)}. About --budget {shortfall.budget:.0f} would do."
        )


def _search_text(result: OptimizeResult) -> Iterator[RenderableType]:
    shapes = "; ".join(map(text.shapes, result.shapes))
    yield text.line(f"Timed {text.on(result.on)}, on {inputs_text(result.generated)}: {shapes}")
    if result.calls is not None:
        yield text.line(f"Compiling for each shape is counted, spread over {result.calls} calls.")
    if result.remembered:
        yield text.line(
            f"An earlier search decided {result.remembered} change(s). --afresh times them again."
        )
    if result.trials:
        yield text.table(TRIAL_HEADINGS, map(trial_row, result.trials), left=2)
    yield from frontier_text(result.frontier)


def _cells(footprint: Footprint) -> list[str]:
    times = map(text.duration, (footprint.load_seconds, footprint.first_call_seconds))
    return [*times, *map(text.size, (footprint.file_bytes, footprint.memory_bytes))]


def trial_row(trial: Trial) -> list[str]:
    change = trial.summary or trial.change
    return [
        change if trial.target == TENSORFLOW.name else f"{trial.target}: {change}",
        f"{trial.verdict}: {trial.reason}" if trial.reason else trial.verdict,
        f"{trial.gain.ratio:.2f}x" if trial.gain else "",
        f"{trial.speed_up:.2f}x" if trial.speed_up else "",
    ]


def accelerated_text(fast: Accelerated) -> Iterator[RenderableType]:
    if fast.speed_up is not None:
        verdict = fast.speed_up if fast.passes else "none; the original is the fastest"
        yield text.line(f"Speed-up: {verdict}", "bold")
    yield from verification_text(fast.verification, (caveat.text for caveat in fast.caveats))
    for report in fast.passes:
        yield from pass_text(report)
    if fast.attempts:
        rows = [
            [" + ".join(a.passes), a.outcome, f"{a.speed_up.ratio:.2f}x" if a.speed_up else ""]
            for a in fast.attempts
        ]
        yield text.table(["Tried", "Outcome", "Over the best before"], rows, left=2)
