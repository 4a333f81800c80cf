"""A series of passes, divided wherever one changes the signature, and verified part by part."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from graphopt.analysis.entry_points import select_signature
from graphopt.errors import InputError
from graphopt.formats.model import Model
from graphopt.formats.reader import reselected
from graphopt.ir import Signature, types
from graphopt.ir.signature import find_input
from graphopt.measure.request import Request
from graphopt.measure.samples import Sampler, check_shape
from graphopt.measure.subject import ModelSource, Subject, as_stored, model_of, stored
from graphopt.measure.verification.results import Verification, VerificationError
from graphopt.measure.verification.surgery import feeds_behind, verify_surgery
from graphopt.measure.verification.verify import verify_rewrite
from graphopt.pipelines.catalogue import BoundPass, resolve
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.results import Bridge, PassReport
from graphopt.search.applying import apply_steps

_RESHAPED = (
    "The original does not take the new input shapes, so the result was compared with the "
    "original under those shapes. That shows that it runs, not that it was built for them."
)


def is_lossy(report: PassReport) -> bool:
    return report.fidelity != "exact" and report.bridge is None and bool(report.applied)


@dataclass
class _Stage:
    before: Model
    after: Model
    steps: list[BoundPass]
    request: Request
    reports: list[PassReport]

    @property
    def bridge(self) -> Bridge | None:
        return self.reports[0].bridge if self.reports else None

    @property
    def has_front(self) -> bool:
        return self.bridge is not None and self.bridge.front is not None


@dataclass
class Stages:
    source: ModelSource
    original: Model
    request: Request
    """For the present model. Feeds and shapes that only a later one takes wait in it."""
    verifies: bool
    warnings: list[str] = field(default_factory=list)
    _done: list[_Stage] = field(default_factory=list)

    @classmethod
    def of(
        cls, source: ModelSource, steps: Sequence[BoundPass], request: Request, verifies: bool
    ) -> "Stages":
        """Reads the model. With surgery ahead, the feeds may name what it does not have yet."""
        if not any(step.definition.is_surgery for step in steps):
            return cls(source, model_of(source, request), request, verifies)
        model = model_of(source, replace(request, inputs=None, shapes={}))
        named = [*(request.inputs or ()), *request.shapes]
        fed = [name for name in named if model.program.main_nodes(name)]
        return cls(source, reselected(model, None, fed, ()), request, verifies)

    @property
    def model(self) -> Model:
        return self._done[-1].after if self._done else self.original

    @property
    def after_surgery(self) -> Model:
        """The earliest model that is called as the present one is."""
        return next((s.after for s in reversed(self._done) if s.bridge), self.original)

    @property
    def lossy_before_surgery(self) -> str | None:
        """A pass whose loss that model already has."""
        reports = self.reports
        last = max((n for n, report in enumerate(reports) if report.bridge), default=0)
        return next((report.name for report in reports[:last] if is_lossy(report)), None)

    @property
    def reports(self) -> list[PassReport]:
        return [report for stage in self._done for report in stage.reports]

    def apply(self, steps: Sequence[BoundPass]) -> None:
        groups: list[list[BoundPass]] = []
        for step in steps:
            if not groups or step.definition.is_surgery or groups[-1][0].definition.is_surgery:
                groups.append([])
            groups[-1].append(step)
        for index, group in enumerate(groups or [[]]):
            is_ahead = any(later[0].definition.is_surgery for later in groups[index:])
            self._apply(group, self._fitting() if is_ahead else self.request)
        if any(step.definition.is_surgery for step in steps):
            self._check_request([], self.request)

    def verified(self, tolerance: float | None, last: Subject | None = None) -> Verification:
        """`last` is the present model as it has been written. Raises VerificationError."""
        found: list[Verification] = []
        for stage in self._done:
            with contextlib.ExitStack() as stack:
                is_last = last is not None and stage is self._done[-1]
                after = last if last and is_last else stack.enter_context(stored(stage.after))
                model = stage.before if stage.bridge else self._baseline(stage)
                before = stack.enter_context(self.stored(model))
                try:
                    found.insert(0, _verified(stage, before, after, tolerance))
                except VerificationError as error:
                    raise VerificationError(error.verification, self.reports) from None
        for earlier in found[1:]:
            found[0].add(earlier)
        return found[0]

    @property
    def has_front(self) -> bool:
        return any(stage.has_front for stage in self._done)

    def front(self) -> "Stages":
        """The part that the first cut has left out before its inputs."""
        stage = next(stage for stage in self._done if stage.has_front)
        source = self.source if stage.before is self.original else stage.before
        front = Stages(source, stage.before, stage.request, self.verifies)
        front.apply(resolve(PassSpec("cut", {"outputs": stage.steps[0].options["inputs"]})))
        return front

    def stored(self, model: Model) -> contextlib.AbstractContextManager[Subject]:
        return as_stored(model, self.source if model is self.original else model)

    def _apply(self, steps: list[BoundPass], request: Request) -> None:
        before = self.model
        self._check_request(steps, request)
        is_ours_alone = before is self.original and before is not self.source
        is_read_later = self.verifies or any(step.definition.is_surgery for step in steps)
        after = before if is_ours_alone and not is_read_later else before.copy()
        reports = apply_steps(after, steps, request, records_regions=self.verifies)
        self._done.append(stage := _Stage(before, after, steps, request, reports))
        if stage.bridge is not None:
            self.request = self._beyond(stage, stage.bridge)

    def _check_request(self, steps: list[BoundPass], request: Request) -> None:
        """Refuse a wrong signature, feed or shape at once, even if nothing is going to run."""
        if request.signature is not None or request.inputs or request.shapes:
            signature = select_signature(self.model.program, request.signature)
            if not any(step.definition.changes_signature for step in steps):
                Sampler(self.model.program, signature, request)

    def _fitting(self) -> Request:
        """The feeds and shapes that the present signature takes."""
        request = self.request
        signature = select_signature(self.model.program, request.signature)
        shapes = {k: shape for k, shape in request.shapes.items() if _takes(signature, k, shape)}
        try:
            Sampler(self.model.program, signature, replace(request, shapes={}))
        except InputError:
            request = replace(request, inputs=None)
        return replace(request, shapes=shapes)

    def _beyond(self, stage: _Stage, bridge: Bridge) -> Request:
        own, whole = stage.request, self.request
        shapes = {k: shape for k, shape in whole.shapes.items() if k not in own.shapes}
        for name, shape in own.shapes.items():
            for key in (
                k for k, old in bridge.inputs.items() if old == find_input(bridge.before, name)
            ):
                shapes[key] = tuple(
                    shape[axis] for axis in bridge.orders.get(key, range(len(shape)))
                )
        inputs = whole.inputs if own.inputs is None else None
        # Values from the original suit an inner tensor better than generated ones would.
        if inputs is None and (self.verifies if bridge.front else own.inputs is not None):
            inputs = feeds_behind(stage.before, bridge, own)
        signature = whole.signature and bridge.after.name
        return replace(whole, inputs=inputs, shapes=shapes, signature=signature, outputs=())

    def _baseline(self, stage: _Stage) -> Model:
        """The model before, unless it refuses the input shapes that the one after takes."""
        reshaping = [step for step in stage.steps if step.definition.changes_signature]
        if not reshaping:
            return stage.before
        name = stage.request.signature
        old, new = (select_signature(m.program, name).inputs for m in (stage.before, stage.after))
        if all(types.shapes_compatible(ref.shape, new[key].shape) for key, ref in old.items()):
            return stage.before
        reshaped = stage.before.copy()
        apply_steps(reshaped, reshaping, stage.request, False)
        self.warnings.append(_RESHAPED)
        return reshaped


def _verified(
    stage: _Stage, before: Subject, after: Subject, tolerance: float | None
) -> Verification:
    if stage.bridge is None:
        return verify_rewrite(before, after, stage.reports, stage.request, tolerance)
    return verify_surgery(before, after, stage.bridge, stage.request, tolerance)


def _takes(signature: Signature, name: str, shape: tuple[int | None, ...]) -> bool:
    try:
        check_shape(name, signature.inputs[find_input(signature, name)].shape, shape)
    except InputError:
        return False
    return True
