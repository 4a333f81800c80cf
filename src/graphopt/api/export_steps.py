"""One export: its passes, the checked conversion, the quantiser, and the measured drop."""

import contextlib
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from graphopt.analysis.entry_points import select_signature
from graphopt.api.stages import Stages
from graphopt.errors import InputError, first_working
from graphopt.ir import Signature
from graphopt.measure.hosts import WorkerHost
from graphopt.measure.quality.examples import Call
from graphopt.measure.quality.guard import Guard
from graphopt.measure.quality.parts import FeedsOf, Parts, divided
from graphopt.measure.quality.tally import Quality
from graphopt.measure.request import Request
from graphopt.measure.samples import Sampler
from graphopt.measure.subject import Subject, converted_subject
from graphopt.measure.verification.results import Verification, VerificationError
from graphopt.pipelines.catalogue import BoundPass
from graphopt.porting.conversion import Conversion
from graphopt.porting.converting import Prepared, RefusedError, convert
from graphopt.porting.quantising import Quantising, Quantization, has_trained_ranges
from graphopt.porting.trials import Refusal
from graphopt.scratch import Folder
from graphopt.targets import Target


class Export:
    def __init__(
        self, stages: Stages, target: Target, guard: Guard, quantization: Quantization | None
    ) -> None:
        self._stages, self._target, self._guard = stages, target, guard
        self.quantization = quantization
        self._held = contextlib.ExitStack()
        self._is_trained = has_trained_ranges(stages.original.program)
        is_static = quantization is not None and quantization.scheme == "int8"
        self._calibrates = is_static and not self._is_trained
        if self._calibrates and guard.data is None:
            raise InputError(
                "int8 needs examples to find the range of each activation. Add --data FILE.npz, "
                "or use --quantize dynamic."
            )

    def close(self) -> None:
        self._held.close()

    def apply(self, steps: list[BoundPass]) -> None:
        """The data is for the last signature. Behind that, a pass that refits does so on it."""
        stages, passes = self._stages, [step.definition for step in steps]
        last = max((n + 1 for n, entry in enumerate(passes) if entry.is_surgery), default=0)
        refits = any(entry.fidelity == "changes-model" for entry in passes[last:])
        if refits and self._guard.data is not None:
            if last:
                stages.apply(steps[:last])
            steps, self._calibrates = steps[last:], True
            feeds = self._parts.calibration.as_one_call(self._signature)
            stages.request = replace(stages.request, calibration=feeds)
        if steps:
            stages.apply(steps)

    def written(self, path: Path, tolerance: float | None) -> tuple[Prepared, Verification | None]:
        stages = self._stages
        if self._guard.data is not None and (lossy := stages.lossy_before_surgery):
            raise InputError(
                f"--data cannot show what {lossy} loses, since a later step changes the signature. "
                "Take that step first, with `graphopt rewrite`."
            )
        parts = None if self._guard.data is None else self._parts
        request = stages.request.about(self._signature)
        try:
            if not stages.verifies and self.quantization is None:
                return convert(stages.model, self._target, path, request), None
            conversion, verification = self._converted(path, request, tolerance)
        except RefusedError as error:
            refusal = Refusal(stages.model, self._target, request, error)
            raise RefusedError(str(refusal), error.blockers) from error
        prepared, result = conversion.prepared, conversion.file()
        if self.quantization is not None:
            prepared, result = self._quantised(conversion, self.quantization, parts, path)
        if verification is not None and (parts or self.quantization):
            verification.scope = "before quantising" if self.quantization else ""
            verification.quality = self._quality(result, parts, request)
            if not verification.ok:
                raise VerificationError(verification)
        return prepared, verification

    @property
    def _signature(self) -> Signature:
        return select_signature(self._stages.model.program, self._stages.request.signature)

    @cached_property
    def _scratch(self) -> Path:
        return self._held.enter_context(Folder())

    @cached_property
    def _worker(self) -> WorkerHost:
        return self._held.enter_context(contextlib.closing(WorkerHost()))

    @cached_property
    def _parts(self) -> Parts:
        stages = self._stages
        whole, stages.request = self._guard.spooled(
            self._signature, stages.request, self._scratch, mixes=self._calibrates
        )
        return divided(whole, False) if self._calibrates else Parts(whole[:0], whole[:0], whole)

    def _converted(
        self, path: Path, request: Request, tolerance: float | None
    ) -> tuple[Conversion, Verification | None]:
        stages, target, worker = self._stages, self._target, None
        if self.quantization is not None:
            routes = target.routes(stages.model.program)
            target = next((t for t in routes if t.route == self.quantization.route != ""), target)
            path, worker = Path(tempfile.mkdtemp(dir=self._scratch), path.name), self._worker
        conversion = Conversion(stages.model, target, path, request, worker=worker)
        if not stages.verifies:
            conversion.file()
            return conversion, None
        earlier = stages.verified(tolerance) if stages.reports else None
        with stages.stored(stages.model) as reference:
            verification = conversion.verified(reference, [], tolerance)
        if earlier is not None:
            verification.add(earlier)
        return conversion, verification

    def _quantised(
        self, conversion: Conversion, wanted: Quantization, parts: Parts | None, path: Path
    ) -> tuple[Prepared, Subject]:
        self._stages.request.progress(f"Quantising as {wanted.scheme}")
        feeds = FeedsOf(parts.calibration) if parts else ()
        quantising = Quantising(
            conversion, wanted, feeds, self._is_trained, self._scratch, self._worker
        )
        kept = quantising.named(wanted.keep_float)
        self.quantization = replace(wanted, keep_float=kept, route=quantising.target.route)
        result, prepared = quantising.write(path, kept), conversion.prepared
        prepared = replace(prepared, caveats=[*prepared.caveats, *quantising.caveats(path)])
        if wanted.integer_only:
            stored = converted_subject(self._target, path, prepared.signature.name)
            prepared = replace(prepared, signature=stored.signature(None))
        return prepared, result

    def _quality(self, result: Subject, parts: Parts | None, request: Request) -> Quality:
        """Without data, on the one call that the request describes."""
        stages, guard = self._stages, self._guard
        with stages.stored(stages.after_surgery) as original:
            if parts is not None:
                return guard.measured(original, result, parts.report, request)
            samples = Sampler(stages.model.program, self._signature, request).candidates()
            calls = (Call(sample.feeds, sample.feeds, None, 1, 1) for sample in samples)
            return first_working(calls, lambda c: guard.measured(original, result, [c], request))
