"""Looking at a model."""

from pathlib import Path
from typing import Unpack

from graphopt.formats.model import Model
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource, target_of
from graphopt.porting.inspection import Inspection, inspect_file, inspect_model
from graphopt.targets import find_target
from graphopt.workers.conditions import conditioned


@conditioned
def inspect(
    model: ModelSource,
    target: str | None = None,
    **options: Unpack[CallOptions],
) -> Inspection:
    """Signatures, sizes and op counts, and for a `target`, whether it works and what blocks it."""
    found = None if target is None else find_target(target, "inspect")
    request = Request.of(options)
    if not isinstance(model, Model) and (own := target_of(Path(model))):
        return inspect_file(Path(model), own, found, request)
    return inspect_model(model, found, request)
