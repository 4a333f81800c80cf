"""A verification's outcome."""

from collections.abc import Iterable, Iterator

from rich.console import RenderableType

from graphopt.measure.quality.tally import Quality
from graphopt.measure.verification.probes import SIZE_KINDS
from graphopt.measure.verification.results import Verification
from graphopt.report import text
from graphopt.targets.tensorflow.training import GRADIENT

_MAX_FAILURES = 8


def verification_text(
    result: Verification | None, warnings: Iterable[str] = ()
) -> Iterator[RenderableType]:
    """`warnings` are about the model that was checked."""
    if result is None:
        yield text.line("Not verified.")
        yield from map(text.warning, warnings)
        return
    if not result.ok:
        yield text.line(f"Verification failed. TensorFlow ran {text.on(result.on)}.", "bold red")
        yield from (text.line(f"  {failure}") for failure in result.failures[:_MAX_FAILURES])
    elif result.comparisons:
        yield text.line(_verdict(result), "green")
    own = {text.shapes(c.shapes): None for c in result.comparisons if c.generated and not c.probe}
    if own:
        yield text.line(f"  Generated inputs, with assumed shapes: {'; '.join(own)}")
    if result.ok:
        yield from (text.line(f"  {line}") for line in _coverage(result))
        yield from _quality_text(result.quality, result.on) if result.quality else ()
    yield from map(text.warning, [*warnings, *result.warnings])
    if not result.ok:
        yield text.line(str(result.next_step))


def _verdict(result: Verification) -> str:
    loaders = " and ".join({comparison.runtime: None for comparison in result.comparisons})
    settings = {comparison.onednn for comparison in result.comparisons}
    loaders += "; oneDNN on and off" if {True, False} <= settings else ""
    has_gradients = any(found.name.startswith(GRADIENT) for found in result.differences)
    what = "outputs and gradients" if has_gradients else "outputs"
    verdict, verb = ("Drift", "move by") if result.drift_expected else ("Verified", "agree within")
    error = result.max_error or max((found.error for found in result.differences), default=0)
    how = f"{verb} {error:.2g} of their scale" if error else "are identical"
    return f"{f'{verdict} {result.scope}'.strip()}: {what} {how} {text.on(result.on)} ({loaders})."


def _quality_text(quality: Quality, on: str) -> Iterator[RenderableType]:
    yield text.line(f"The metric {quality}. TensorFlow ran {text.on(on)}.", "bold")
    if quality.metric == "accuracy" and quality.original <= 0.5:
        yield text.warning(
            "The original misses half of the labels or more, so the drop may say little. Check "
            "that they number the classes as the model does, or use --metric top1."
        )
    if quality.max_drop is None:
        yield text.line("No limit was checked. Set one with --data, --metric and --max-drop.")
    elif quality.is_decided:
        yield text.line(f"That is within the limit of {quality.max_drop:g}.", "green")
    else:
        more = f" About {quality.examples_needed} would." if quality.examples_needed else ""
        yield text.warning(
            f"The drop is within the limit of {quality.max_drop:g}, but {quality.examples} "
            f"example(s) are too few to show that it stays there.{more}"
        )


def _coverage(result: Verification) -> Iterator[str]:
    probes = [c for c in result.comparisons if c.probe]
    if sizes := [c.shapes for c in probes if c.probe in SIZE_KINDS]:
        yield f"Also checked at {_sizes(sizes, result.comparisons[0].shapes)}."
    if result.rejected_shapes:
        yield f"Both reject {_sizes(result.rejected_shapes, result.comparisons[0].shapes)}."
    if values := dict.fromkeys(c.probe for c in probes if c.probe not in SIZE_KINDS):
        yield f"Also checked with {', '.join(values)}."
    if checked := sum(check.difference is not None for check in result.regions):
        yield f"{checked} kind(s) of rewritten region agree on random inputs."
    if result.unchecked_sites:
        yield f"{result.unchecked_sites} rewritten site(s) had no region check."
    yield from (f"Not checked: {gap}." for gap in result.unchecked)


def _sizes(calls: list[dict[str, tuple[int, ...]]], first: dict[str, tuple[int, ...]]) -> str:
    """Of the inputs that changed, one stands for all that have its shape."""
    described: dict[str, None] = {}
    for shapes in calls:
        changed = {s: n for n, s in reversed(shapes.items()) if s != first.get(n)}
        described[text.shapes({n: s for s, n in reversed(changed.items())})] = None
    return "; ".join(described)
