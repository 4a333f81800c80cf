"""What the user asks of a lossy search, and how its time is divided."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from graphopt.measure.quality.guard import Guard
from graphopt.measure.quality.parts import Parts
from graphopt.measure.timing.arena import Entrant
from graphopt.search.lossy.frontier import Minimize
from graphopt.targets.runner import shapes_of

BUDGET_SECONDS = 900.0
_EXACT_SHARE, _EXACT_SECONDS = 0.3, 120.0


@dataclass(frozen=True)
class Terms:
    guard: Guard
    parts: Parts
    minimize: Minimize
    may_change_model: bool
    scratch: Path


def exact_seconds(budget: float) -> float:
    """For the exact rewrites that the lossy candidates build on."""
    return min(_EXACT_SHARE * budget, _EXACT_SECONDS)


def check_metric(terms: Terms, original: Entrant) -> None:
    """A metric or labels that do not fit are refused before any search."""
    call = next(iter(terms.parts.selection or terms.parts.report))
    outputs, tally = original.run(original.signature, call.feeds), terms.guard.tally()
    for labelled in itertools.chain(*terms.parts) if call.labels is not None else [call]:
        if labelled.rows == call.rows and shapes_of(labelled.feeds) == shapes_of(call.feeds):
            tally.add(labelled, outputs, outputs)
