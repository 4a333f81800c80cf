"""The checked conversion of `export` and `optimize`: it tries again more plainly if need be."""

import itertools
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.fact import merged_shape
from graphopt.analysis.shape_branches import Sizes
from graphopt.errors import CheckError, RunError
from graphopt.formats.exporting import Scratch
from graphopt.formats.model import Model, write_as_saved_model
from graphopt.ir import types
from graphopt.limits import seconds_until
from graphopt.measure.bridged import holding_state
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject, converted_subject
from graphopt.measure.verification.results import Verification, VerificationError
from graphopt.measure.verification.verify import verify_rewrite
from graphopt.porting.blockers import culprits, lacking
from graphopt.porting.converting import BlockedError, Prepared, RefusedError, convert, input_shapes
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.scratch import raise_if_full
from graphopt.targets import Target
from graphopt.targets.lowering.tables import fill_on_loading
from graphopt.workers.worker import Calling

T = TypeVar("T")

_UNTUNED = "The result did not work with the passes for speed, so it has only those that it needs."

_NOT_RUN = (
    "The file was not run, since it has ops that its runtime's Python package lacks. What was "
    "verified is the graph that the converter got. Check the file where it will run."
)


class Conversion:
    """One file, written again by another route, without the passes for speed, and then pinned."""

    prepared: Prepared

    def __init__(
        self,
        model: Model,
        target: Target,
        path: Path,
        request: Request,
        *,
        may_pin: bool = True,
        keeps_sizes_free: bool = False,
        failures: Iterable[CheckError] = (),
        worker: Calling | None = None,
    ) -> None:
        """With `keeps_sizes_free`, the request's shapes tell only ranks until an attempt pins.

        `failures` are those of a like model's first attempts, which this one then skips. `path`
        has its folder to itself.
        """
        self._model, self._target, self._path, self._request = model, target, path, request
        self._keeps_sizes_free, self.failures = keeps_sizes_free, list(failures)
        self._worker = worker
        self._subject: Subject | None = None
        inputs = select_signature(model.program, request.signature).inputs.values()
        is_dynamic = any(types.element_count(ref.shape) is None for ref in inputs)
        has_sizes = request.inputs is not None or (keeps_sizes_free and bool(request.shapes))
        pins = may_pin and is_dynamic and has_sizes and target.shapes == "either"
        routes = target.routes(model.program)
        pins = (pins and not request.more_shapes) or len(self.failures) >= 2 * len(routes)
        self._attempts = list(itertools.product([False, True][: 1 + pins], [False, True], routes))

    def passing(self, check: Callable[[Subject], T], deadline: float | None = None) -> T:
        """What `check` gives for the first file on which it raises no CheckError.

        The present file counts, if there is one. If none passes, the first failure is raised.
        """
        while len(self.failures) < len(self._attempts):
            try:
                self._subject = self._subject or self._written(deadline)
                return check(self._subject)
            except BlockedError:
                raise
            except CheckError as error:
                raise_if_full(error)
                self.failures.append(error)
                self._subject = None
                shutil.rmtree(self._path.parent)
                self._path.parent.mkdir()
                if deadline is not None and time.monotonic() > deadline:
                    break
                if len(self.failures) < len(self._attempts):
                    self._request.progress(f"{cause_of(error)}. Trying {self._way()}")
        raise self.failures[0]

    def file(self) -> Subject:
        """The present one, or else the first that loads."""
        return self.passing(lambda subject: subject)

    def verified(
        self,
        original: Subject,
        earlier: Sequence[PassReport],
        tolerance: float | None,
        may_retry: bool = True,
    ) -> Verification:
        """`earlier` are the passes that made the model out of the original."""

        def verify(result: Subject) -> Verification:
            reports, caveats = [*earlier, *self.prepared.passes], self.prepared.caveats
            return verify_rewrite(original, result, reports, self._request, tolerance, caveats)

        return self.passing(verify) if may_retry else verify(self.file())

    @property
    def route(self) -> Target:
        """That of the present file."""
        return self._attempts[len(self.failures)][2]

    @property
    def favoured_shapes(self) -> Sizes | None:
        pinned, untuned, _ = self._attempts[len(self.failures)]
        return None if untuned or pinned else self._usual_shapes()

    def convert_as(self, target: Target, path: Path, deadline: float | None) -> Prepared:
        """With the settings of the present attempt."""
        (pinned, untuned, _), request = self._attempts[len(self.failures)], self._request
        if self._keeps_sizes_free and not pinned:
            ranks = {name: (None,) * len(shape) for name, shape in request.shapes.items()}
            request = replace(request, shapes=ranks)
        return convert(
            self._model,
            target,
            path,
            request,
            timeout=seconds_until(deadline),
            pinned=pinned,
            tuned=not untuned,
            checked=True,
            worker=self._worker,
            usual_shapes=self.favoured_shapes,
        )

    def _way(self) -> str:
        """How the present attempt differs from the first."""
        pinned, untuned, target = self._attempts[len(self.failures)]
        ways = [
            target.route,
            untuned and "without the passes for speed",
            pinned and "with fixed shapes",
        ]
        return ", ".join(way for way in ways if way) or "another route"

    def _written(self, deadline: float | None) -> Subject:
        (pinned, untuned, target), path = self._attempts[len(self.failures)], self._path
        self.prepared = prepared = self.convert_as(target, path, deadline)
        if untuned:
            prepared.notes.append(f"{_UNTUNED} {cause_of(self.failures[0])}.")
        elif self.failures and not pinned:
            prepared.notes.append(f"The first file was rejected. {cause_of(self.failures[0])}.")
        prepared.caveats += [_pinned_shapes(self.failures[0])] if pinned else []
        if not target.can_run(path):
            return self._stand_in(prepared)
        subject, known = Subject(path, path.name, prepared.model), prepared.signature
        try:
            if not target.runs_in_tensorflow:
                subject = converted_subject(target, path, known.name, known)
        except RunError as error:
            text, program = (
                f"The converted file does not load. {error.__cause__}.",
                prepared.model.program,
            )
            raise RefusedError(
                text, [*culprits(program, text), *lacking(program, target)]
            ) from error
        return holding_state(subject, {} if target.keeps_state else prepared.state, None)

    def _stand_in(self, prepared: Prepared) -> Subject:
        """What the converter was given, to run in TensorFlow."""
        model, self._scratch = prepared.model.copy(), Scratch()
        fill_on_loading(model.program)
        write_as_saved_model(model, self._scratch.model)
        prepared.notes.append(_NOT_RUN)
        subject = Subject(self._scratch.model, self._path.name, model)
        return holding_state(subject, prepared.state, None)

    def _usual_shapes(self) -> Sizes | None:
        """Those that the request gives, if it gives one whole call."""
        signature = select_signature(self._model.program, self._request.signature)
        given = input_shapes(signature, self._request, pinned=True)
        shapes = {k: merged_shape(given.get(k), ref.shape) for k, ref in signature.inputs.items()}
        if self._request.more_shapes or None in map(types.element_count, shapes.values()):
            return None
        return {key: tuple(size or 0 for size in shape or ()) for key, shape in shapes.items()}


def _pinned_shapes(failure: CheckError) -> Caveat:
    return Caveat(
        "pinned-shapes",
        "The result did not work with dynamic shapes, so it has those of the inputs. "
        f"{cause_of(failure)}.",
    )


def cause_of(failure: CheckError) -> str:
    cause = failure.verification.failures[0] if isinstance(failure, VerificationError) else failure
    return str(cause).rstrip(".")
