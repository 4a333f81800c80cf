"""Judges what a candidate did on each call of a recording."""

import dataclasses
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from graphopt.analysis.calls import CallGraph
from graphopt.analysis.size_checks import has_empty_window
from graphopt.errors import RunError, WorkerDiedError
from graphopt.ir import Program
from graphopt.measure.caveats import recorded_caveats
from graphopt.measure.verification.compare import Difference, Yardstick
from graphopt.measure.verification.judging import Judge
from graphopt.measure.verification.original import Original
from graphopt.measure.verification.probes import MAGNITUDES, SIZE_KINDS, Kind
from graphopt.measure.verification.recording import Lane, Outcome, RecordedCall, answered
from graphopt.measure.verification.results import Comparison, Verification, describe_call
from graphopt.measure.verification.yardsticks import Yardsticks
from graphopt.rewriting.results import Caveat, PassReport
from graphopt.targets.runner import Arrays

_ANSWERS = "The result answers a call that the original rejects"
_MEANINGLESS = 0.05
# What TensorFlow's kernels say of values, as opposed to shapes.
_ABOUT_VALUES = re.compile(
    r"assertion failed|is not in|does not index|out of range|seq_lens|Tensor had", re.IGNORECASE
)


@dataclass(frozen=True)
class Terms:
    """What the candidate is allowed."""

    tolerance: float | None = None
    is_inexact: bool = False
    """A pass changed the function. Beyond the user's inputs, only the outputs' form must stay."""
    skips_checks: bool = False
    """It is known to leave out assertions and bounds checks."""
    is_converted: bool = False
    """One of the two runs outside TensorFlow."""

    @classmethod
    def after(
        cls,
        reports: Sequence[PassReport],
        tolerance: float | None = None,
        caveats: Sequence[Caveat] = (),
    ) -> "Terms":
        is_inexact = any(r.fidelity != "exact" and r.applied_sites for r in reports)
        kinds = {caveat.kind for caveat in (*recorded_caveats(reports), *caveats)}
        return cls(tolerance, is_inexact, "skipped-checks" in kinds)

    @property
    def drift_expected(self) -> bool:
        """A tolerance given for an inexact pass is a limit on its drift."""
        return self.is_inexact and self.tolerance is None


class Verdicts:
    def __init__(
        self, program: Program, original: Original, terms: Terms, result: Verification
    ) -> None:
        """`program` computes the outputs. The findings go into `result`."""
        self._program, self._original, self._terms, self._result = program, original, terms, result
        self._yardsticks: dict[str, Yardsticks] = {}

    def add(self, lane: Lane, twin: Lane, outcomes: dict[RecordedCall, Outcome]) -> bool:
        """`twin` is the original's nearest lane. False when neither model runs in its lane."""
        for index, (call, actual) in enumerate(outcomes.items()):
            alike = partial(self._original.in_lane, twin, call)
            if isinstance(call.outcome, RunError):
                if self._is_same_refusal(actual):
                    if call.shapes not in self._result.rejected_shapes:
                        self._result.rejected_shapes.append(call.shapes)
                elif type(alike()) is not type(actual):
                    self._not_refused(call, call.outcome, actual, lane)
            elif not isinstance(actual, RunError):
                self._add_comparison(call, call.outcome, actual, lane, twin)
            elif self._is_too_small(call):
                continue
            elif not isinstance(alike(), RunError):
                headline = f"The original runs, but the result does not{_place(call, lane)}."
                self._add_problem(headline, actual)
            elif not index:
                return False
        return True

    def _is_same_refusal(self, actual: Outcome) -> bool:
        is_crash = isinstance(actual, WorkerDiedError)
        return isinstance(actual, RunError) and (self._terms.is_converted or not is_crash)

    def _not_refused(
        self, call: RecordedCall, refusal: RunError, actual: Outcome, lane: Lane
    ) -> None:
        place, terms = _place(call, lane), self._terms
        is_known = terms.skips_checks and _ABOUT_VALUES.search(str(refusal))
        if isinstance(actual, RunError):
            if not self._is_too_small(call):
                headline = f"The original raises an error, but the result crashes{place}."
                self._add_problem(headline, actual)
        elif (
            is_known or (terms.is_converted and call.kind is Kind.TINY) or self._is_too_small(call)
        ):
            if not any(warning.startswith(_ANSWERS) for warning in self._result.warnings):
                self._result.warnings.append(
                    f"{_ANSWERS}{describe_call(call.kind, call.shapes)}, so check its inputs "
                    f"first. The original says: {refusal}."
                )
        else:
            self._add_problem(f"{_ANSWERS}{place}. The original says:", refusal)

    def _is_too_small(self, call: RecordedCall) -> bool:
        """Whether graphopt chose a size at which a convolution or a pooling has no output."""
        if call.kind not in SIZE_KINDS:
            return False
        signature = call.pair.reference
        shapes = {signature.inputs[name].tensor: shape for name, shape in call.shapes.items()}
        run = CallGraph(self._program).signature_nodes(signature)
        return has_empty_window(self._program, shapes, run)

    def _add_problem(self, headline: str, error: RunError) -> None:
        """One example of each kind is enough."""
        kind = re.split(r" \(|\.", headline)[0]
        if not any(problem.startswith(kind) for problem in self._result.problems):
            self._result.problems.append(f"{headline} {error}.")

    def _add_comparison(
        self, call: RecordedCall, expected: Arrays, actual: Arrays, lane: Lane, twin: Lane
    ) -> None:
        judge = Judge(
            expected,
            cache(partial(self._yardstick, call)),
            call.kind is not Kind.OWN,
            self._for(call).is_ranked,
        )
        if self._terms.is_inexact:
            found = [d for d in judge(actual) if call.kind is Kind.OWN or math.isinf(d.error)]
        else:
            noisy = self._original.under_noise(call, thorough=self._result.ok)
            found = judge.with_noise(actual, noisy)
            if not _agree(found) and isinstance(alike := self._original.in_lane(twin, call), dict):
                alike = {name: alike[name] for name in expected if name in alike}
                if call.kind is not Kind.OWN and len(answered(alike, call.usual)) < len(expected):
                    return  # The first lane's kernels only happened to swallow a NaN.
                again = dataclasses.replace(judge, expected=alike)(actual)
                found = again if _agree(again) else found
        if not _agree(found) and self._is_too_small(call):
            return
        found = [each for each in found if each.agrees or not self._is_undecidable(call, each)]
        for each in (each for each in found if each.agrees and each.detail):
            if call.kind is Kind.OWN:
                self._result.warnings.append(f"The output {each.name} {each.detail}.")
            elif each.error > _MEANINGLESS:
                gap = f"{each.name} with {call.kind}, where rounding alone moves the original far"
                self._result.unchecked.append(gap)
        name, runtime = call.pair.reference.name, lane.loader.runtime
        self._result.comparisons.append(
            Comparison(name, runtime, call.shapes, call.generated, found, call.kind, _onednn(lane))
        )

    def _is_undecidable(self, call: RecordedCall, found: Difference) -> bool:
        if call.kind is Kind.LARGE and self._for(call).ranks_saturated_scores(found.name):
            gap = f"{found.name} with large magnitudes, which make its scores equal"
            self._result.unchecked.append(gap)
            return True
        return False

    def _yardstick(self, call: RecordedCall, name: str) -> Yardstick:
        is_own, is_exact = call.kind is Kind.OWN, not self._terms.is_inexact
        fitted = self._for(call).fitted(name, call.usual, is_own, by_element=is_exact)
        return (
            dataclasses.replace(fitted, reach=MAGNITUDES[0]) if call.kind is Kind.LARGE else fitted
        )

    def _for(self, call: RecordedCall) -> Yardsticks:
        signature, terms = call.pair.reference, self._terms
        if signature.name not in self._yardsticks:
            self._yardsticks[signature.name] = Yardsticks(
                self._program, signature, terms.tolerance, terms.is_converted
            )
        return self._yardsticks[signature.name]


def _agree(differences: list[Difference]) -> bool:
    return all(each.agrees for each in differences)


def _onednn(lane: Lane) -> bool | None:
    return lane.host.onednn if lane.loader.uses_tensorflow else None


def _place(call: RecordedCall, lane: Lane) -> str:
    setting = {True: " (oneDNN on)", False: " (oneDNN off)", None: ""}[_onednn(lane)]
    return (describe_call(call.kind, call.shapes) + setting).replace(") (", ", ")
