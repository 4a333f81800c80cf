"""Results as JSON values. A dataclass gives its fields, but for the departures listed here."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

from graphopt.api.optimizing import OptimizeResult
from graphopt.cost import Estimate
from graphopt.ir import Signature, TensorRef
from graphopt.measure.quality.tally import Quality
from graphopt.measure.timing.paired import SpeedUp
from graphopt.measure.verification.compare import Difference
from graphopt.measure.verification.results import Verification
from graphopt.rewriting.options import Option
from graphopt.rewriting.registry import Pass
from graphopt.rewriting.results import PassReport
from graphopt.search.lossy.frontier import Point
from graphopt.search.sweeping import Sweep
from graphopt.structure.comparing import Diff

_PROPERTIES: dict[type, str] = {
    Diff: "same",
    Difference: "agrees",
    Estimate: "macs flops bytes range_seconds",
    PassReport: "applied declined",
    Point: "drop",
    Quality: "within_limit is_decided",
    SpeedUp: "within_noise",
    Sweep: "ok",
    Verification: "ok max_error failures next_step",
}
_LEFT_OUT: dict[type, str] = {
    Estimate: "caveats",
    OptimizeResult: "model recipe",
    Pass: "run changes_signature place options",
    PassReport: "regions sketches bridge",
    Signature: "name setup",
    TensorRef: "tensor",
    Verification: "problems caveats",
}
_ADDED: dict[type, Callable[[Any], dict[str, Any]]] = {
    OptimizeResult: lambda r: {
        "target": r.recipe.target,
        "passes": r.recipe.passes,
        "quantization": r.recipe.quantization,
    },
    Option: lambda option: {"kind": option.kind.__name__},
    Pass: lambda entry: {"options": list(entry.options.values())},
}


def fields_of(result: Any) -> dict[str, Any]:
    kind = type(result)
    names = [
        *(field.name for field in dataclasses.fields(result)),
        *_PROPERTIES.get(kind, "").split(),
    ]
    found = {
        name: getattr(result, name) for name in names if name not in _LEFT_OUT.get(kind, "").split()
    }
    return found | (_ADDED[kind](result) if kind in _ADDED else {})


def as_json(value: Any) -> Any:
    """JSON has no infinity or NaN, so they become null."""
    value = fields_of(value) if dataclasses.is_dataclass(value) else value
    if isinstance(value, Mapping):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
