"""Decides a pass region by region, timing each kind of site once."""

import dataclasses
import time
from collections.abc import Callable, Mapping

from graphopt.analysis.fact import Fact
from graphopt.errors import RunError
from graphopt.formats.model import Model
from graphopt.measure.request import Request
from graphopt.measure.timing.paired import SpeedUp
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.registry import SKIP_SITES
from graphopt.search.applying import applied_to_copy
from graphopt.search.site_timing import SiteTrial, cluster_trials, time_site
from graphopt.workers.worker import WorkerDiedError

_CLUSTERING = "jit-cluster"
# Alone, a region has the caches to itself, so a narrow win there may be none in the model.
_MARGIN = 1.05


class SiteSelector:
    def __init__(
        self, call: Callable[..., SpeedUp], request: Request, example: Mapping[str, Fact]
    ) -> None:
        """`call` runs a function in a worker."""
        self._call, self._request, self._example = call, request, example
        self._measured: dict[str, SpeedUp | None] = {}

    def narrowed(self, spec: PassSpec, before: Model, deadline: float) -> PassSpec | None:
        """`spec` for the sites of `before` that gain. None when no site does."""
        everywhere, report = applied_to_copy(self._request, before, spec, self._example)
        if not report.applied_sites:
            return None
        if spec.name == _CLUSTERING:
            trials = cluster_trials(everywhere.program, self._example)
        else:
            trials = {r.kind: SiteTrial.of(r) for r in report.regions}
        wins = {kind: self._wins(kind, trial, deadline) for kind, trial in trials.items()}
        if not any(wins.values()):
            return None
        if all(wins.values()):
            return spec
        option, listed = ("keys", True) if spec.name == _CLUSTERING else (SKIP_SITES, False)
        kinds = "+".join(sorted(kind for kind, won in wins.items() if won is listed))
        return dataclasses.replace(spec, options={**spec.options, option: kinds})

    def _wins(self, kind: str, trial: SiteTrial | None, deadline: float) -> bool:
        """What cannot be timed alone stays in, for the whole model's timing to judge."""
        if kind not in self._measured:
            if trial is None or time.monotonic() > deadline:
                return True
            try:
                self._measured[kind] = self._call(time_site, trial)
            except WorkerDiedError:
                self._measured[kind] = SpeedUp(0.0, 0.0, 0.0)
            except RunError:
                self._measured[kind] = None
        found = self._measured[kind]
        return found is None or found.ratio > _MARGIN
