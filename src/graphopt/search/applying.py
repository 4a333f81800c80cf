"""Applies a sequence of passes to a model."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from graphopt.analysis.fact import Fact
from graphopt.analysis.releases import drop_newer_defaults, writer_of
from graphopt.formats.model import Model
from graphopt.measure.observe import observer
from graphopt.measure.request import Request
from graphopt.pipelines.catalogue import BoundPass, resolve
from graphopt.progress import silent
from graphopt.rewriting.context import LatestFacts, Settings
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.pipeline import run_pass
from graphopt.rewriting.registry import Pass
from graphopt.rewriting.results import PassReport


def apply_steps(
    model: Model,
    steps: Iterable[BoundPass],
    request: Request,
    records_regions: bool = True,
    example: Mapping[str, Fact] | None = None,
    latest: LatestFacts | None = None,
) -> list[PassReport]:
    """Edits `model` in place. Each report is about the selected MetaGraph.

    With an `example`, the regions know their sizes.
    """
    settings = Settings(
        request.signature,
        request.shapes,
        observer(model, _for_observing(request)),
        shares_weights=len(model.programs) > 1,
        records_regions=records_regions,
        example=example,
        latest=latest or LatestFacts(),
    )
    other_settings = Settings(shares_weights=True, records_regions=False)
    reports = []
    for step in steps:
        request.progress(f"Applying {step.definition.name}")
        reports.append(run_pass(model.program, step.definition, step.options, settings))
        if not model.only_selected and _suits_every_meta_graph(step.definition):
            for program in model.programs:
                if program is not model.program:
                    run_pass(program, step.definition, step.options, other_settings)
    if any(report.applied_sites for report in reports):
        for program in model.programs:
            drop_newer_defaults(program, writer_of(program))
    return reports


def _for_observing(request: Request) -> Request:
    is_usual = request.calibration is None
    return request if is_usual else replace(request, inputs=request.calibration, shapes={})


def _suits_every_meta_graph(definition: Pass) -> bool:
    """Another MetaGraph may be the one that trains, and has inputs of its own."""
    is_neutral = (definition.fidelity, definition.use) == ("exact", "trainable")
    return is_neutral and not definition.changes_signature


def applied_to_copy(
    request: Request, model: Model, spec: PassSpec, **settings: Any
) -> tuple[Model, PassReport]:
    copy = model.copy()
    (report,) = apply_steps(copy, resolve(spec), replace(request, progress=silent), **settings)
    return copy, report


class Applier:
    """As `applied_to_copy`, but a series of passes shares one working copy, and so its facts."""

    def __init__(self, request: Request, records_regions: bool = True) -> None:
        self._request, self._latest = replace(request, progress=silent), LatestFacts()
        self._records_regions = records_regions
        self._twins: tuple[Model, Model] | None = None
        """The model that it last returned, and the working copy that equals it."""

    def __call__(self, model: Model, spec: PassSpec) -> tuple[Model, PassReport]:
        twins, self._twins = self._twins, None
        work = twins[1] if twins and twins[0] is model else model.copy()
        edits = [program.edits.count for program in work.programs]
        (report,) = apply_steps(
            work, resolve(spec), self._request, self._records_regions, latest=self._latest
        )
        result = work.copy() if report.applied_sites else model
        if report.applied_sites or edits == [program.edits.count for program in work.programs]:
            self._twins = result, work
        return result, report
