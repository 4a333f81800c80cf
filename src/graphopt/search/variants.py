"""Builds the candidates of a search, sharing the work of their common first passes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from graphopt.analysis.fact import Fact
from graphopt.formats.model import Model
from graphopt.ir.traversal import reachable
from graphopt.measure.request import Request
from graphopt.pipelines.catalogue import resolve
from graphopt.progress import silent
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.results import PassReport
from graphopt.search.applying import apply_steps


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
    def __init__(self, model: Model, request: Request) -> None:
        self.original = Variant(model)
        self._request = replace(request, progress=silent)

    def build(self, passes: Iterable[PassSpec]) -> Variant:
        variant = self.original
        for spec in passes:
            if str(spec) not in variant.successors:
                variant.successors[str(spec)] = self.applied(variant, spec)
            variant = variant.successors[str(spec)]
        return variant

    def applied(
        self, variant: Variant, spec: PassSpec, example: Mapping[str, Fact] | None = None
    ) -> Variant:
        """One more pass, afresh. With an `example`, its regions know their sizes."""
        model = variant.model.copy()
        (report,) = apply_steps(model, resolve(spec), self._request, True, example)
        if not report.applied_sites:
            return variant
        return Variant(model, (*variant.passes, spec), (*variant.reports, report))

    def keep_only(self, kept: Iterable[Variant]) -> None:
        """Free the variants that lead to none of `kept`; each may hold a copy of the weights."""
        wanted = {
            variant.key[:length] for variant in kept for length in range(len(variant.key) + 1)
        }
        for variant in reachable([self.original], lambda v: v.successors.values()):
            variant.successors = {
                spec: after for spec, after in variant.successors.items() if after.key in wanted
            }
