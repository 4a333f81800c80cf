"""Applies the passes of a search's candidates, sharing the work of their common first ones."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from graphopt.errors import PassError, diagnose
from graphopt.ir.garbage import collected_rarely
from graphopt.ir.traversal import reachable
from graphopt.pipelines.catalogue import find_pass
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.results import PassReport
from graphopt.scratch import raise_if_full

M = TypeVar("M")
"""A stored model, or a trace of a live one."""


@dataclass(eq=False)
class Draft(Generic[M]):
    """The original after some passes. Passes that changed nothing are left out."""

    model: M
    passes: tuple[PassSpec, ...] = ()
    reports: tuple[PassReport, ...] = ()
    successors: dict[str, "Draft[M]"] = field(default_factory=dict, repr=False)
    idle: dict[str, PassReport] = field(default_factory=dict, repr=False)
    """Of the passes that found nothing to change in it."""

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(map(str, self.passes))

    def changes_since(self, other: "Draft[M]") -> str:
        """In plain words. A pass that found nothing to do in this model is in neither."""

        extra, names = Counter(self.key) - Counter(other.key), {spec.name for spec in self.passes}
        lost = Counter(other.key) - Counter(self.key)
        added = [_in_words(spec) for spec in self.passes if str(spec) in extra]
        gone = [_in_words(s) for s in other.passes if str(s) in lost and s.name not in names]
        parts = [", ".join(dict.fromkeys(words)) for words in (added, gone)]
        return "; ".join(filter(None, [parts[0], parts[1] and f"no longer {parts[1]}"]))


def _in_words(spec: PassSpec) -> str:
    place = find_pass(spec.name).place
    given = set(str(spec).partition(":")[2].split(","))
    ways = [
        way
        for way in place.tries
        if way.how and given >= set(way.options.split(",")) and way.room in ("", *spec.options)
    ]
    return " ".join([place.does or spec.name, *(way.how for way in ways[:1])])


class FailedPassError(PassError):
    def __init__(self, spec: PassSpec, error: Exception) -> None:
        super().__init__(diagnose(error))
        self.spec = spec


class Drafts(Generic[M]):
    def __init__(self, model: M, apply: Callable[[M, PassSpec], tuple[M, PassReport]]) -> None:
        """`apply` leaves its model as it is."""
        self.original, self._apply = Draft(model), apply

    @collected_rarely()
    def build(self, passes: Iterable[PassSpec]) -> Draft[M]:
        draft = self.original
        for spec in passes:
            if str(spec) not in draft.successors:
                try:
                    model, report = self._apply(draft.model, spec)
                except Exception as error:
                    raise_if_full(error)
                    raise FailedPassError(spec, error) from error
                longer = Draft(model, (*draft.passes, spec), (*draft.reports, report))
                draft.successors[str(spec)] = longer if report.applied_sites else draft
                draft.idle |= {} if report.applied_sites else {str(spec): report}
            draft = draft.successors[str(spec)]
        return draft

    def keep_only(self, kept: Iterable[Draft[M]]) -> None:
        """Free the drafts that lead to none of `kept`; each may hold a copy of the weights."""
        wanted = {draft.key[:length] for draft in kept for length in range(len(draft.key) + 1)}
        for draft in reachable([self.original], lambda each: each.successors.values()):
            draft.successors = {s: d for s, d in draft.successors.items() if d.key in wanted}
