"""A verification's outcome."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from graphopt.measure.compare import Difference
from graphopt.measure.verification import Verification
from graphopt.report import text
from graphopt.runtimes.training import GRADIENT

_MAX_FAILURES = 8


def verification_text(result: Verification) -> Iterator[RenderableType]:
    generated = {text.shapes(c.shapes): None for c in result.comparisons if c.generated}
    if generated:
        yield text.line(f"Generated inputs, with assumed shapes: {'; '.join(generated)}")
    yield from map(text.warning, result.warnings)
    if not result.ok:
        yield text.line("Verification failed.", "bold red")
        yield from (text.line(f"  {failure}") for failure in result.failures[:_MAX_FAILURES])
        return
    loaders = " and ".join({comparison.runtime: None for comparison in result.comparisons})
    has_gradients = any(found.name.startswith(GRADIENT) for found in result.differences)
    what = "outputs and gradients" if has_gradients else "outputs"
    verdict = f"Drift: {what} move by" if result.drift_expected else f"Verified: {what} agree to"
    if result.comparisons:
        yield text.line(f"{verdict} {result.max_error:.2g} of their scale ({loaders}).", "green")
    checked = sum(check.difference is not None for check in result.regions)
    if result.regions:
        unchecked = len(result.regions) - checked
        rest = f"; {unchecked} could not run on them" if unchecked else ""
        yield text.line(f"{checked} kind(s) of rewritten region agree on random inputs{rest}.")


def verification_json(result: Verification) -> dict[str, Any]:
    return {
        "ok": result.ok,
        "max_error": result.max_error,
        "drift_expected": result.drift_expected,
        "failures": result.failures,
        "warnings": result.warnings,
        "first_difference": _difference(result.first_difference),
        "comparisons": [
            {**dataclasses.asdict(c), "outputs": [_difference(output) for output in c.outputs]}
            for c in result.comparisons
        ],
        "regions": [
            {"site": dataclasses.asdict(check.site), "difference": _difference(check.difference)}
            for check in result.regions
        ],
    }


def _difference(found: Difference | None) -> dict[str, Any] | None:
    return None if found is None else {**dataclasses.asdict(found), "agrees": found.agrees}
