"""Evaluates the candidates of a live function, in the caller's process.

That may hold the only device that fits the model.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from graphopt.analysis import calls, op_kinds
from graphopt.errors import CheckError
from graphopt.ir import Signature
from graphopt.live.rehearsal import Rehearsal, check_rehearsal
from graphopt.live.trace import Trace
from graphopt.measure.timing.arena import Arena
from graphopt.measure.timing.paired import SAME, SpeedUp
from graphopt.measure.verification.results import Verification
from graphopt.pipelines.catalogue import resolve
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.results import PassReport
from graphopt.search.drafts import Drafts
from graphopt.search.evaluator import Candidate, Evaluator
from graphopt.targets.runner import Loader
from graphopt.targets.tensorflow import TENSORFLOW

_CONFIRM_SECONDS = 1.0


class LiveEvaluator(Evaluator[Trace]):
    def __init__(
        self,
        trace: Trace,
        arguments: Sequence[Any],
        train: bool,
        tolerance: float | None,
        arena: Arena,
    ) -> None:
        self._arguments, self._train, self._tolerance = arguments, train, tolerance
        self.arena = arena
        self._reference = Rehearsal(trace, arguments, train)
        self._verifications: dict[Candidate[Trace], Verification] = {}
        self.drafts = Drafts(trace, self._applied)
        self.stock = Candidate(self.drafts.original, TENSORFLOW)
        self.entrants = {}
        self.enter(self.stock, lambda: None)

    def enter(self, candidate: Candidate[Trace], meanwhile: Callable[[], None]) -> None:
        trace, rehearsal = candidate.draft.model, self._reference
        if trace.is_rewritten:
            rehearsal = Rehearsal(trace, self._arguments, self._train)
        verification = check_rehearsal(self._reference, rehearsal, self._tolerance)
        if trace.is_rewritten and not verification.ok:
            raise CheckError(verification.failures[0])
        self._verifications[candidate] = verification
        loader = Loader(Path(), "live", lambda _: rehearsal)
        self.entrants[candidate] = self.arena.entrant(loader, Signature("", {}, {}))
        self.entrants[candidate].enter()

    def verify(self, candidate: Candidate[Trace]) -> Verification:
        if candidate not in self._verifications:
            self.enter(candidate, lambda: None)
        return self._verifications[candidate]

    def confirm(self, winner: Candidate[Trace], seconds: float) -> tuple[Verification, SpeedUp]:
        verification = self.verify(winner)
        if winner is self.stock:
            return verification, SAME
        entrants = [self.entrants[self.stock], self.entrants[winner]]
        return verification, SpeedUp.of(*self.arena.race(entrants, min(seconds, _CONFIRM_SECONDS)))

    def _applied(self, trace: Trace, spec: PassSpec) -> tuple[Trace, PassReport]:
        rewritten = trace.rewritten(resolve(spec))
        if self._train and _compiled_loops(rewritten) > _compiled_loops(trace):
            # They need lists that cannot leave XLA.
            raise CheckError("the gradients of a compiled loop fail under some tapes")
        return rewritten, rewritten.reports[-1]


def _compiled_loops(trace: Trace) -> int:
    program = trace.program
    compiled = [f for f in program.functions.values() if calls.header_flag(f, calls.MUST_COMPILE)]
    return sum(len(f.find(*op_kinds.LOOPS)) for f in calls.CallGraph(program).below(compiled))
