"""Runs two models on the same inputs, in each loader, and compares what they give."""

import dataclasses
from collections.abc import Iterator

from graphopt.analysis import op_kinds
from graphopt.analysis.entry_points import select_signature
from graphopt.errors import InputError, RunError
from graphopt.ir import Program, Signature
from graphopt.measure import randomness
from graphopt.measure.compare import LOW_PRECISION_TOLERANCE, TOLERANCE
from graphopt.measure.converted import outline_as
from graphopt.measure.gradients import compare_results
from graphopt.measure.informative import uninformative_outputs
from graphopt.measure.observe import first_difference
from graphopt.measure.pairing import MismatchError, SignaturePair, takes_same_inputs
from graphopt.measure.recording import Recording, record
from graphopt.measure.request import Request
from graphopt.measure.safety import check_runnable, nodes_run
from graphopt.measure.samples import Sampler
from graphopt.measure.subject import Subject, stored
from graphopt.measure.verification import Comparison, Verification
from graphopt.runtimes import Arrays, Target


def verify_subjects(
    reference: Subject,
    candidate: Subject,
    request: Request,
    tolerance: float | None = None,
    drift_expected: bool = False,
) -> Verification:
    """Raises InputError when the reference itself cannot run."""
    if reference.runtime or candidate.runtime:
        return _verify_converted(reference, candidate, request, tolerance, drift_expected)
    verifier = _Verifier(reference, candidate, request, tolerance, drift_expected)
    result = verifier.run()
    if result.problems or all(found.agrees for found in result.differences):
        return result
    source = randomness.random_source(reference.model.program, verifier.signature)
    if source is None:
        return verifier.located()
    request.progress("Comparing again with fixed random seeds")
    with (
        stored(randomness.seeded(reference.model)) as first,
        stored(randomness.seeded(candidate.model)) as second,
    ):
        verifier = _Verifier(first, second, request, tolerance, drift_expected)
        verifier.run()
        result = verifier.located()
    draws = f"{source.name} ({source.op}) draws random numbers"
    result.warnings.append(f"{draws}, so both models ran with fixed seeds.")
    if not result.ok:
        result.problems.append(
            f"{draws} and the outputs differ even with fixed seeds, so the comparison is "
            "impossible. Check the result yourself, and use --no-verify."
        )
    return result


def _verify_converted(
    reference: Subject,
    candidate: Subject,
    request: Request,
    tolerance: float | None,
    drift_expected: bool,
) -> Verification:
    """A converted file holds one signature, and no graph to look into or to seed."""
    source = candidate if reference.runtime else reference
    signature = source.signature(request.signature)
    first, second = (
        dataclasses.replace(subject, model=outline_as(subject.model, signature.name))
        if subject.runtime
        else subject
        for subject in (reference, candidate)
    )
    request = dataclasses.replace(request, signature=signature.name or None)
    result = _Verifier(first, second, request, tolerance, drift_expected).run()
    if not result.ok and (node := randomness.random_source(source.model.program, signature)):
        result.problems.append(
            f"{node.name} ({node.op}) draws random numbers, and each runtime draws its own. "
            "Check the result yourself, and use --no-verify."
        )
    return result


class _Verifier:
    def __init__(
        self,
        reference: Subject,
        candidate: Subject,
        request: Request,
        tolerance: float | None,
        drift_expected: bool,
    ) -> None:
        self.reference = dataclasses.replace(reference, train=request.train)
        self.candidate = dataclasses.replace(candidate, train=request.train)
        self.request = request
        self.result = Verification(drift_expected=drift_expected)
        self.signature = reference.signature(request.signature)
        self.tolerance = (
            default_tolerance(reference, self.signature) if tolerance is None else tolerance
        )
        self._recording: Recording | None = None

    def run(self) -> Verification:
        first, second = self.reference.model, self.candidate.model
        self._recording = self._compare_programs(first.program, second.program, self.signature)
        if self._recording is not None:
            self._warn_if_uninformative(self._recording)
        for program in [] if first.only_selected or self.request.signature else first.programs:
            twin = next((p for p in second.programs if set(p.tags) == set(program.tags)), None)
            if program is not first.program and twin is not None:
                try:
                    self._compare_programs(program, twin, select_signature(program))
                except InputError as error:
                    self._skipped(f"The MetaGraph {','.join(program.tags)}", error)
        return self.result

    def located(self) -> Verification:
        """The result, with the first tensor that differs if the outputs do."""
        if self._recording is not None and not self.result.ok:
            self.request.progress("Looking for the first tensor that differs")
            call = self._recording.calls[0]
            self.result.first_difference = first_difference(
                (self.reference.model, self.candidate.model),
                (call.pair.reference, call.pair.candidate),
                call.sample.feeds,
                self.tolerance,
            )
        return self.result

    def _compare_programs(
        self, first: Program, second: Program, chosen: Signature
    ) -> Recording | None:
        try:
            entries = list(self._entries(first, second, chosen))
        except MismatchError as error:
            self.result.problems.append(str(error))
            return None
        own = {target.runtime: target for target in self.reference.targets(first)}
        recording = self._record(list(own.values()), entries)
        for what, refusal in recording.skipped:
            self._skipped(what, refusal)
        targets = self.candidate.targets(second)
        judged = [self._check(recording, t, own.get(t.runtime, recording.target)) for t in targets]
        if not any(judged):
            self.result.problems.append("No loader runs both models.")
        return recording

    def _entries(
        self, first: Program, second: Program, chosen: Signature
    ) -> Iterator[tuple[SignaturePair, Sampler]]:
        """The chosen signature must run. The others are compared where they can be."""
        request = self.request
        unfed = dataclasses.replace(request, inputs=None, shapes={})
        others = [] if request.signature else first.signatures.values()
        for signature in [chosen, *(other for other in others if other.name != chosen.name)]:
            pair = SignaturePair.find(signature, second)
            own = request if takes_same_inputs(signature, self.signature) else unfed
            try:
                check_runnable(first, pair.reference, request.allow_side_effects)
                check_runnable(second, pair.candidate, request.allow_side_effects)
                yield pair, Sampler(first, pair.common, own)
            except InputError as error:
                if signature is chosen:
                    raise
                self._skipped(f"The signature {signature.name}", error)

    def _record(
        self, targets: list[Target], entries: list[tuple[SignaturePair, Sampler]]
    ) -> Recording:
        errors = []
        for target in targets:
            self.request.progress(f"Running the original ({target.runtime} loader)")
            try:
                return record(target, entries)
            except RunError as error:
                errors.append(error)
        raise RunError(
            f"{self.reference.label} does not run here, so nothing can be compared. {errors[0]}. "
            "To rewrite without a check, use --no-verify."
        ) from errors[0]

    def _check(self, recording: Recording, target: Target, original: Target) -> bool:
        """Compare in one loader. False when neither model runs in it."""
        self.request.progress(f"Running the result ({target.runtime} loader)")
        try:
            actual = recording.replay(target, of_candidate=True)
        except RunError as error:
            if original != recording.target and _replayed(recording, original) is None:
                return False
            self.result.problems.append(f"The original runs, but the result does not. {error}.")
            return True
        found = self._comparisons(recording, target, recording.outputs, actual)
        differs = not all(output.agrees for call in found for output in call.outputs)
        # Loaders differ, and samples that the original refused may have changed its state.
        may_mislead = differs and not self.result.drift_expected
        if may_mislead and (again := _replayed(recording, original)) is not None:
            found = self._comparisons(recording, target, again, actual)
        self.result.comparisons += found
        return True

    def _comparisons(
        self, recording: Recording, target: Target, expected: list[Arrays], actual: list[Arrays]
    ) -> list[Comparison]:
        return [
            Comparison(
                call.pair.reference.name,
                target.runtime,
                {name: array.shape for name, array in call.sample.feeds.items()},
                bool(call.sample.assumed),
                compare_results(want, got, self.tolerance),
            )
            for call, want, got in zip(recording.calls, expected, actual, strict=True)
        ]

    def _warn_if_uninformative(self, recording: Recording) -> None:
        calls = [call for call in recording.calls if call.pair is recording.calls[0].pair]
        inputs_vary = len(calls) > 1 and bool(calls[0].sample.assumed)
        self.result.warnings += uninformative_outputs(recording.outputs[: len(calls)], inputs_vary)

    def _skipped(self, what: str, error: InputError) -> None:
        self.result.warnings.append(f"{what} was not compared. {str(error).rstrip('.')}.")


def _replayed(recording: Recording, target: Target) -> list[Arrays] | None:
    try:
        return recording.replay(target)
    except RunError:
        return None


def default_tolerance(subject: Subject, signature: Signature) -> float:
    """A model that computes in half precision rounds that coarsely, whatever its outputs are."""
    dtypes = {
        node.output().dtype
        for node in nodes_run(subject.model.program, signature)
        if node.op in op_kinds.BATCH_MATMULS or node.op in ("MatMul", "Einsum") or "Conv" in node.op
    }
    return max([TOLERANCE, *(LOW_PRECISION_TOLERANCE.get(dtype or "", 0) for dtype in dtypes)])
