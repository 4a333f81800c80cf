"""Times a challenger against the holder, gives the verdict, and keeps the standings."""

from collections.abc import Callable, Set
from dataclasses import replace
from typing import Generic

from graphopt.measure.timing.paired import WORTHWHILE, SpeedUp
from graphopt.search.drafts import M
from graphopt.search.evaluator import Candidate, Evaluator
from graphopt.search.judging import BEHIND, eligible, why_behind, why_no_better, why_too_late
from graphopt.search.outcome import Goal, Trial, Verdict
from graphopt.search.schedule import Schedule

WITHIN_REACH = 0.7
"""How far behind the best runtime another may be and still be worth tuning."""
_NEAR_ORIGINAL = 0.93


class Referee(Generic[M]):
    def __init__(self, evaluator: Evaluator[M], goal: Goal, schedule: Schedule) -> None:
        self._evaluator, self._goal, self._schedule = evaluator, goal, schedule
        self.trials: list[Trial] = []
        self.finalists = [evaluator.stock]
        """Each candidate that was the best of its kind, for when a faster one fails later."""
        self.unconfirmed: list[tuple[float, float]] = []
        """The speed-up of each that there was no time to finish, and the seconds that it needs."""
        self._seen = {(evaluator.stock.target, evaluator.stock.draft.key)}

    @property
    def best(self) -> Candidate[M]:
        found = eligible(self.finalists, self._goal) or self.finalists
        return max(reversed(found), key=lambda candidate: candidate.speed_up)

    @property
    def to_beat(self) -> float:
        """The speed-up from which a candidate without a flaw is of use."""
        return _NEAR_ORIGINAL if self.best.flaw else WORTHWHILE * self.best.speed_up

    def record(self, trial: Trial) -> None:
        self.trials.append(replace(trial, elapsed_seconds=self._schedule.elapsed))

    def contest(
        self,
        change: str,
        holder: Candidate[M],
        challenger: Candidate[M],
        meanwhile: Callable[[], None],
        opens: bool,
    ) -> bool:
        """Whether the challenger replaces the holder. One that `opens` a climb always does."""
        draft, target = challenger.draft, challenger.target
        if (target, draft.key) in self._seen:
            return False
        self._seen.add((target, draft.key))
        evaluator = self._evaluator
        try:
            evaluator.enter(challenger, meanwhile)
            gain = self._duel(holder, challenger)
            reason, advances = self._judged(holder, challenger, gain, opens)
            rival = self.best
            is_close = challenger.speed_up > WITHIN_REACH * rival.speed_up
            if not reason and rival is not holder and is_close:
                # A product of noisy ratios must not decide between the two best.
                self._duel(rival, challenger)
            verdict: Verdict = "rejected" if reason else "kept"
            trial = Trial(change, verdict, target.name, gain, challenger.speed_up, reason)
            is_step = holder.target is target and challenger.plan.keys() >= holder.plan.keys()
            base = holder.draft if is_step else evaluator.stock.draft
            words = [draft.changes_since(base), target.route if opens else ""]
            self.record(replace(trial, passes=draft.key, summary=", ".join(filter(None, words))))
            if advances:
                self.finalists.append(challenger)
                self._schedule.reserve = evaluator.finishing_seconds(self.best)
            return advances
        finally:
            self._schedule.end_trial(challenger.compiles)
            if challenger not in self.finalists:
                evaluator.discard(challenger)

    def may_confine(self, candidate: Candidate[M]) -> bool:
        """Whether a branch can keep its rewrites from the shapes that were not timed."""
        drafts, branch = self._evaluator.drafts, self._evaluator.shape_branch()
        if branch is None or candidate.target.converts:
            return False
        return drafts.build([branch]) is not drafts.original

    def unload_all_but(self, held: Set[Candidate[M]]) -> None:
        for candidate in set(self.finalists) - held - {self.best, self._evaluator.stock}:
            self._evaluator.entrants[candidate].leave()

    def _duel(self, holder: Candidate[M], challenger: Candidate[M]) -> SpeedUp:
        entrants, seconds = self._evaluator.entrants, self._schedule.duel_seconds()
        gain = self._evaluator.arena.duel(entrants[holder], entrants[challenger], seconds)
        challenger.speed_up = holder.speed_up * gain.ratio
        return gain

    def _judged(
        self, holder: Candidate[M], challenger: Candidate[M], gain: SpeedUp, opens: bool
    ) -> tuple[str, bool]:
        """Why the challenger cannot be the result, and whether the climb goes on from it."""
        loss = "" if opens and gain.ratio > 1 else why_no_better(holder, challenger, gain)
        may_rescue = holder.flaw and challenger.speed_up > self.to_beat
        if loss and not may_rescue:
            challenger.elsewhere = None
            return loss, opens
        if not loss:
            challenger.speed_up = max(challenger.speed_up, holder.speed_up)  # It may be a tie.
        evaluator = self._evaluator
        challenger.flaw = why_too_late(evaluator.stock, challenger) or why_behind(
            evaluator, holder, challenger
        )
        reason = challenger.flaw or ("" if opens else self._why_unfinished(challenger))
        is_curable = reason == BEHIND and self.may_confine(challenger)
        is_no_worse = not loss and (reason == holder.flaw or is_curable)
        return reason, opens or not reason or is_no_worse

    def _why_unfinished(self, challenger: Candidate[M]) -> str:
        if not self._schedule.can_finish(needed := self._evaluator.finishing_seconds(challenger)):
            self.unconfirmed.append((challenger.speed_up, needed))
            return "the budget leaves no time to verify it"
        return ""
