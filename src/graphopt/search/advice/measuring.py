"""Builds each setup of a model, and measures it against the plain one."""

import contextlib
import dataclasses
import statistics
import time
from collections.abc import Iterator

from graphopt.analysis import op_kinds
from graphopt.errors import InputError, RunError
from graphopt.formats.model import Model
from graphopt.measure.request import Request
from graphopt.measure.safety import check_runnable, nodes_run
from graphopt.measure.subject import Subject, stored
from graphopt.measure.timing.paired import SpeedUp, interleave
from graphopt.measure.worker import Worker, WorkerDiedError
from graphopt.pipelines.catalogue import resolve
from graphopt.runtimes import Arrays, Target
from graphopt.search.advice import probes
from graphopt.search.advice.contender import Contender
from graphopt.search.advice.results import PLAIN, Advice, Setup
from graphopt.search.advice.workload import workloads
from graphopt.search.applying import apply_steps

XLA, CLUSTERED, MIXED = "xla", "clustered", "mixed"

_WHOLE = "jit-cluster:whole=true"
_LIGHT_OPS = "jit-cluster:ops=elementwise"
_AROUND_OBSTACLES = "jit-cluster"
_PATIENCE = 30
"""A call counts as hung when it takes this many times the plain model's slowest."""
_SAME = SpeedUp(1.0, 1.0, 1.0)


class Comparison:
    """Only two setups are in memory at a time: the plain one, and the one that it races."""

    def __init__(self, subject: Subject, request: Request, budget: float) -> None:
        self._subject, self._request = subject, request
        self._signature = subject.signature(request.signature)
        self._budget, self._deadline = budget, time.monotonic() + budget
        self._plain_seconds: list[float] = []

    def run(self, calls: int | None) -> Advice:
        request = self._request
        check_runnable(self._subject.model.program, self._signature, request.allow_side_effects)
        request.progress("Running the plain model")
        with Worker() as worker:
            dtype, product_speed = worker.call(probes.low_precision)
            plain, runtime, feeds = self._start_plain(worker)
            setups = [Setup(PLAIN, [])]
            for setup in self._setups(f"precision:dtype={dtype}", setups):
                request.progress(f"Measuring {setup.name}")
                setups.append(setup)
                try:
                    self._measure(setup, plain, runtime, feeds)
                except InputError as error:
                    setup.problem = str(error).rstrip(".")
            step = statistics.median(self._plain_seconds or interleave([plain.time], 1.0)[0])
            setups[0].measurement = plain.measurement(step, _SAME, plain)
        for setup in setups:  # Paired ratios hold still while the machine's speed drifts.
            if (found := setup.measurement) is not None:
                setup.measurement = dataclasses.replace(
                    found, step_seconds=step / found.speed_up.ratio
                )
        shapes = [{name: array.shape for name, array in arrays.items()} for arrays in feeds]
        return Advice(setups, shapes, calls, request.train, dtype, product_speed)

    def _start_plain(self, worker: Worker) -> tuple[Contender, str, list[Arrays]]:
        errors = []
        for target in self._subject.targets():
            try:
                plain = Contender(worker, target, self._signature)
            except RunError as error:
                errors.append(error)
                continue
            for feeds in workloads(self._subject.model.program, self._signature, self._request):
                try:
                    plain.warm_up(feeds, self._budget / 8, None)
                except RunError as error:
                    errors.append(error)
                    if isinstance(error, WorkerDiedError):
                        break
                else:
                    return plain, target.runtime, feeds
        raise RunError(
            f"{self._subject.label} cannot be timed. {errors[0]}. Give real inputs with --inputs "
            "FILE.npz, or their shapes with --shape."
        )

    def _setups(self, precision: str, measured: list[Setup]) -> Iterator[Setup]:
        yield Setup(XLA, [_WHOLE])
        # Where XLA takes the whole model, clusters of all ops would only repeat that row.
        nodes = nodes_run(self._subject.model.program, self._signature)
        trains_loops = self._request.train and any(node.op in op_kinds.LOOPS for node in nodes)
        is_refused = measured[-1].measurement is None
        clusters = _AROUND_OBSTACLES if is_refused and not trains_loops else _LIGHT_OPS
        yield Setup(CLUSTERED, [clusters])
        yield Setup(MIXED, [precision])
        yield Setup(f"{MIXED}+{XLA}", [precision, _WHOLE])
        yield Setup(f"{MIXED}+{CLUSTERED}", [precision, clusters])

    def _measure(self, setup: Setup, plain: Contender, runtime: str, feeds: list[Arrays]) -> None:
        # Forward and backward compile as one program, which a stored model cannot ask for.
        compiles_step = self._request.train and _WHOLE in setup.passes
        model = self._rewritten([p for p in setup.passes if not (compiles_step and p == _WHOLE)])
        with contextlib.ExitStack() as stack:
            path = stack.enter_context(stored(model)).path
            target = Target(
                path, "compiled_training" if compiles_step else runtime, model.program.tags
            )
            patience = max(_PATIENCE * plain.slowest_call_seconds, self._budget / 2, 60)
            contender = Contender(stack.enter_context(Worker()), target, self._signature, patience)
            contender.warm_up(feeds, (self._deadline - time.monotonic()) / 2, plain)
            plain_seconds, speed_up = contender.race(plain)
            self._plain_seconds += plain_seconds
            setup.measurement = contender.measurement(0.0, speed_up, plain)

    def _rewritten(self, passes: list[str]) -> Model:
        model = self._subject.model.copy()
        quiet = Request(signature=self._request.signature)
        for report in apply_steps(model, resolve(passes), quiet, records_regions=False):
            if not report.applied_sites:
                reasons = [site.detail for site in report.declined_sites]
                cause = reasons[0] if reasons else "it finds nothing to change"
                raise InputError(f"{report.name} does not apply: {cause}")
        return model
