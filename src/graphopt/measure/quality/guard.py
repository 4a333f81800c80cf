"""The user's data, metric and limit, and the comparison of two models on them."""

import contextlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from graphopt.errors import InputError, RunError, first_working
from graphopt.ir import Signature
from graphopt.measure.hosts import Host, Loaded, WorkerHost
from graphopt.measure.quality.examples import Call, Data, Examples
from graphopt.measure.quality.metrics import Function, Metric, metric_named
from graphopt.measure.quality.parts import Part, read_at, spooled
from graphopt.measure.quality.tally import Quality, Tally
from graphopt.measure.request import Request
from graphopt.measure.safety import check_runnable
from graphopt.measure.subject import Subject
from graphopt.targets.runner import Arrays, Loader

_REPORT_EVERY = 100


@dataclass(frozen=True)
class Guard:
    data: Data | None
    metric: Metric
    labels: str | None = None
    max_drop: float | None = None

    @classmethod
    def of(
        cls,
        data: Data | None,
        metric: str | Function | None,
        labels: str | None,
        max_drop: float | None,
    ) -> "Guard":
        given = {"metric": metric, "labels": labels, "max-drop": max_drop}
        if data is None and (flags := [k for k, value in given.items() if value is not None]):
            raise InputError(f"--{flags[0]} needs examples. Add --data FILE.npz.")
        if max_drop is not None and not 0 <= max_drop < math.inf:
            raise InputError(f"The limit is {max_drop}. Give one such as --max-drop 0.01.")
        usual = "error" if labels is None else "accuracy"
        return cls(data, metric_named(usual if metric is None else metric), labels, max_drop)

    def examples(self, signature: Signature, request: Request, mixes: bool = False) -> Examples:
        assert self.data is not None
        return Examples(self.data, self.labels, signature, request, mixes)

    def spooled(
        self, signature: Signature, request: Request, folder: Path, mixes: bool
    ) -> tuple[Part, Request]:
        """With a request whose call is the data's first, unless it names one."""
        request.progress("Reading the data")
        whole = spooled(self.examples(signature, request, mixes), folder)
        if request.inputs is None and not request.shapes:
            request = replace(request, inputs=read_at(whole.file, 0).feeds)
        return whole, request

    def tally(self) -> Tally:
        return Tally(self.metric, self.max_drop)

    def measured(
        self, reference: Subject, candidate: Subject, calls: Iterable[Call], request: Request
    ) -> Quality:
        """In one pass over the calls."""
        tally = self.tally()
        with contextlib.closing(WorkerHost()) as host:
            first, second = (_Model(each, host, request) for each in (reference, candidate))
            for number, call in enumerate(calls):
                if not number % _REPORT_EVERY:
                    request.progress(f"Comparing on the data: {tally.examples} examples so far")
                tally.add(call, first.run(call.feeds), second.run(call.feeds))
        return tally.quality()


class _Model:
    """In the first of its loaders that answers the first call."""

    def __init__(self, subject: Subject, host: Host, request: Request) -> None:
        self._subject, self._host = subject, host
        self._signature = subject.signature(None if subject.target else request.signature)
        self._loaded: Loaded | None = None
        check_runnable(subject.model.program, self._signature, request.allow_side_effects)

    def run(self, feeds: Arrays) -> Arrays:
        try:
            if self._loaded is None:
                return first_working(self._subject.loaders(), partial(self._start, feeds))
            return self._loaded.run(self._signature, feeds)
        except RunError as error:
            raise RunError(
                f"{self._subject.label} does not run on the data. {error}. Give examples like the "
                "model's real inputs."
            ) from error

    def _start(self, feeds: Arrays, loader: Loader) -> Arrays:
        self._loaded = Loaded(self._host, loader)
        return self._loaded.run(self._signature, feeds)
