"""Gathers what `view` shows. Only the command uses it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import networkx as nx

from graphopt.api.comparing import diff, to_networkx
from graphopt.api.costing import estimate
from graphopt.api.inspecting import inspect
from graphopt.api.profiling import profile
from graphopt.cost import Estimate, find_device
from graphopt.cost.profiles import DeviceSource
from graphopt.errors import InputError
from graphopt.measure.request import CallOptions, Request
from graphopt.measure.subject import model_of
from graphopt.measure.timing.profiling import Profile
from graphopt.porting.inspection import Inspection
from graphopt.structure.annotating import add_blockers
from graphopt.structure.comparing import Diff
from graphopt.structure.condensing import condensed
from graphopt.targets import find_target
from graphopt.workers.conditions import conditioned


@dataclass(frozen=True)
class Pane:
    label: str
    graph: nx.MultiDiGraph
    """A condensed copy. A marked node has a `change` or a `blocker`."""
    inspection: Inspection | None
    warnings: list[str]
    estimate: Estimate | None = None


@conditioned
def panes(
    paths: Sequence[Path],
    *,
    target: str | None = None,
    measured: bool = False,
    device: DeviceSource = None,
    **options: Unpack[CallOptions],
) -> tuple[list[Pane], Diff | None]:
    """A model that cannot be run or priced is shown all the same."""
    request, device = Request.of(options), find_device(device)
    if target is not None:
        find_target(target, "inspect")
    models, shown = [model_of(path, request) for path in paths], []
    for path, model in zip(paths, models, strict=True):
        warnings, inspection = [], None
        costs: Estimate | Profile | None = None
        try:
            costs = profile(path, device=device, **options) if measured else None
        except InputError as error:
            warnings.append(f"{path} has no measured times. {error}")
        try:
            costs = costs or estimate(model, device=device, **options)
        except InputError as error:
            warnings.append(f"{path} has no predicted times. {error}")
        # What kept it from being priced may be the shapes that were meant for the other model.
        unsized: CallOptions = {**options, "shapes": None, "inputs": None}
        graph = to_networkx(model, costs=costs or False, **(options if costs else unsized))
        if target is not None:
            try:
                inspection = inspect(path, target, **options)
                add_blockers(graph, model.program, inspection.blockers)
            except InputError as error:
                warnings.append(f"{path} could not be checked for {target}. {error}")
        priced = costs.estimate if isinstance(costs, Profile) else costs
        shown.append(Pane(str(path), condensed(graph), inspection, warnings, priced))
    if len(models) == 1:
        return shown, None
    difference = diff(*models, **options)
    for change in (change for layer in difference.layers for change in layer.nodes):
        for pane, name in zip(shown, (change.before, change.after), strict=True):
            if name is not None:
                pane.graph.nodes[name].update(change=change.kind, details="; ".join(change.details))
                if pane.graph.nodes[name]["op"] != change.op:
                    pane.graph.nodes[name]["details"] = f"becomes {change.op}"
    return shown, difference
