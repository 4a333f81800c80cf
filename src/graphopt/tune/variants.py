"""Builds the candidates of a search, sharing the work of their common first passes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from graphopt.analysis.fact import Fact
from graphopt.formats.model import Model
from graphopt.measure.request import Request
from graphopt.progress import silent
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.results import PassReport
from graphopt.tune.applying import apply_steps, resolve


@dataclass(eq=False)
class Variant:
    """The original after some passes. Passes that changed nothing are left out."""

    model: Model
    passes: tuple[PassSpec, ...] = ()
    reports: tuple[PassReport, ...] = ()
    successors: dict[str, "Variant"] = field(default_factory=dict, repr=False)

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(map(str, self.passes))


class VariantBuilder:
    def __init__(self, model: Model, request: Request, example: Mapping[str, Fact]) -> None:
        self.original = Variant(model)
        self._request = replace(request, progress=silent)
        self._example = example

    def build(self, passes: Iterable[PassSpec]) -> Variant:
        variant = self.original
        for spec in passes:
            if str(spec) not in variant.successors:
                variant.successors[str(spec)] = self._applied(variant, spec)
            variant = variant.successors[str(spec)]
        return variant

    def _applied(self, variant: Variant, spec: PassSpec) -> Variant:
        model = variant.model.copy()
        (report,) = apply_steps(model, resolve(spec), self._request, True, self._example)
        if not report.applied_sites:
            return variant
        return Variant(model, (*variant.passes, spec), (*variant.reports, report))

    def keep_only(self, kept: Variant) -> None:
        """Free the variants that do not lead to `kept`; each may hold a copy of the weights."""
        variant = self.original
        for step in (*kept.key, None):
            variant.successors = {
                key: after
                for key, after in variant.successors.items()
                if after is variant or key == step
            }
            variant = variant.successors.get(step or "", variant)
