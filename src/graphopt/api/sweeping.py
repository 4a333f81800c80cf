"""Trying a pass's options side by side."""

import os
from collections.abc import Mapping
from typing import Any, Unpack

from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import ModelSource, subject_of
from graphopt.pipelines.catalogue import PassList
from graphopt.search.grid import Values, grid
from graphopt.search.sweeping import Sweep, sweep_subject
from graphopt.workers.conditions import conditioned


@conditioned
def sweep(
    model: ModelSource,
    passes: PassList,
    values: Values,
    *,
    heldout: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    seconds: float | None = None,
    **options: Unpack[CallOptions],
) -> Sweep:
    """Apply the passes once for each combination of `values`, such as `{"ratio": [4, 2, 1]}`,
    and measure each variant's parameters, latency and drift. Nothing is written.

    The passes calibrate on `inputs`, and drift is measured on `heldout` if it is given. Each
    model is timed for about `seconds`. A variant that fails its check is a result, not an error.
    """
    points, request = grid(passes, values), Request.of(options)
    judged = Request.of({"inputs": heldout}).inputs
    with subject_of(model, request) as original:
        return sweep_subject(original, points, request, judged, seconds)
