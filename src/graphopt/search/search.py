"""Climbs from the usual winners to the fastest candidate, one measured change at a time."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic

from graphopt.errors import CheckError, summarise
from graphopt.measure.timing.paired import WORTHWHILE, SpeedUp
from graphopt.pipelines.plans import Choice, Move, Plan, least_plan, passes_of, without
from graphopt.progress import Progress, silent
from graphopt.rewriting.options import PassSpec
from graphopt.search.agenda import Agenda
from graphopt.search.drafts import Draft, FailedPassError, M
from graphopt.search.evaluator import Candidate, Evaluator
from graphopt.search.finishing import Finding, finish
from graphopt.search.judging import eligible, why_behind, why_no_better, why_too_late
from graphopt.search.memory import Memory
from graphopt.search.outcome import Goal, Shortfall, Trial, Verdict
from graphopt.search.schedule import Schedule
from graphopt.targets import Target

# How far behind the best runtime another may be and still be worth tuning.
_WITHIN_REACH = 0.7


@dataclass
class _Climb(Generic[M]):
    """For one runtime."""

    target: Target
    agenda: Agenda
    holder: Candidate[M]
    plan: Plan = field(default_factory=dict)
    shares: Mapping[str, float] | None = None

    @property
    def name(self) -> str:
        return f"{self.target.name} {self.target.route}".strip()


class Search(Generic[M]):
    def __init__(
        self, evaluator: Evaluator[M], goal: Goal, schedule: Schedule, progress: Progress = silent
    ) -> None:
        self._evaluator, self._goal = evaluator, goal
        self._schedule, self._progress = schedule, progress
        self.trials: list[Trial] = []
        self.untried = 0
        self.remembered = 0
        """How many moves an earlier search has decided."""
        self._memory = Memory()
        self.shortfall: Shortfall | None = None
        # The speed-up of each candidate that there was no time to finish, and the time it needs.
        self._unconfirmed: list[tuple[float, float]] = []
        stock = evaluator.stock
        # Each candidate that was the best of its kind, for when a faster one fails later.
        self._finalists = [stock]
        self._seen = {(stock.target, stock.draft.key)}
        self._climbs = [_Climb(target, Agenda(goal, target), stock) for target in goal.targets]
        self._prepared: list[Draft[M]] = []
        self._deadline = 0.0

    def prepare(self, plan: Plan | None = None) -> None:
        """Build a candidate, by default the first, while a worker is busy with another."""
        with contextlib.suppress(FailedPassError):  # Its own trial reports the fault.
            passes = passes_of(self._climbs[0].agenda.opening if plan is None else plan)
            self._prepared = [self._evaluator.drafts.build(passes)]

    def run(self) -> Finding[M]:
        evaluator, schedule = self._evaluator, self._schedule
        schedule.reserve = evaluator.finishing_seconds(evaluator.stock)
        evaluator.arena.timeout = lambda: max(self._deadline - time.monotonic(), 0.5)
        self._memory = evaluator.memory()
        for climb in self._climbs:
            if (branch := evaluator.shape_branch()) is not None:
                climb.agenda.compile_behind(branch)
            self._open(climb)
        while options := self._affordable_moves():
            self._try(*options[0])
        self.untried = len(self._open_moves())
        for climb in self._climbs if evaluator.tries_yardsticks else ():
            for move in climb.agenda.yardsticks:
                self._measure_against(climb, move)
        lost, needed = max(self._unconfirmed, default=(0.0, schedule.reserve))
        unconfirmed = lost if lost > self._best.speed_up else None
        if self.untried or unconfirmed:
            self.shortfall = Shortfall(schedule.enough_for(self.untried, needed), unconfirmed)
        searched = len(self.trials)
        finding = finish(evaluator, self._finalists, self._goal, schedule, self._record)
        if any(trial.verdict == "dropped" for trial in self.trials[searched:]):
            self._memory.forget()
        if finding is None:
            reason = next((trial.reason for trial in self.trials if trial.verdict == "dropped"), "")
            raise CheckError(f"No candidate for {self._goal.targets[0].name} works. {reason}")
        return finding

    @property
    def _best(self) -> Candidate[M]:
        found = eligible(self._finalists, self._goal) or self._finalists
        return max(reversed(found), key=lambda candidate: candidate.speed_up)

    def _record(self, trial: Trial) -> None:
        self.trials.append(replace(trial, elapsed_seconds=self._schedule.elapsed))

    def _open(self, climb: _Climb[M]) -> None:
        """The opening holds its place even if it is slower, since later moves build on it."""
        schedule, target = self._schedule, climb.target
        deadline = schedule.trial_deadline if target.converts else schedule.required_deadline
        if self._best.target not in self._goal.targets:
            deadline = schedule.last_resort_deadline
        if earlier := self._memory.plans.get(climb.name):
            change = ", ".join(filter(None, ["the best of an earlier search", target.route]))
            with self._attempt(change, target, deadline()):
                self._challenge(change, climb, earlier, self._opponent(climb), opens=True)
                self.remembered += climb.agenda.close_named(
                    self._memory.decided.get(climb.name, ())
                )
                return
        self._memory.decided.pop(climb.name, None)
        least = least_plan(target)
        fallback = "only what the target needs" if least else "no rewrites"
        for plan, words in ((climb.agenda.opening, "the usual rewrites"), (least, fallback)):
            change = f"{words}, {target.route}" if target.route else words
            with self._attempt(change, target, deadline()):
                self._challenge(change, climb, plan, self._opponent(climb), opens=True)
                return
            if target.converts and time.monotonic() < self._deadline:
                return  # The search for a pass to blame has tried the original.

    def _opponent(self, climb: _Climb[M]) -> Candidate[M]:
        return self._evaluator.stock if climb is self._climbs[0] else self._best

    def _remember(self, climb: _Climb[M], move: Move) -> None:
        """A pass of the user's own may be another one by the next run."""
        self._memory.plans[climb.name] = climb.plan
        if move.definition.run.__module__.startswith("graphopt."):
            self._memory.decided.setdefault(climb.name, []).append(str(move))
        self._memory.save()

    def _open_moves(self) -> list[tuple[_Climb[M], Move]]:
        """The most promising first."""
        found = []
        for climb in self._climbs:
            holder = climb.holder
            standing = holder.speed_up / self._best.speed_up
            is_in_reach = standing >= _WITHIN_REACH or self._best.target is climb.target
            if holder.target is climb.target and is_in_reach:
                ranked = climb.agenda.ranked(climb.plan, holder.speed_up, self._shares(climb))
                found += [(gain * standing, climb, move) for gain, move in ranked if gain > 0]
        return [option[1:] for option in sorted(found, key=lambda option: -option[0])]

    def _affordable_moves(self, count: int = 1) -> list[tuple[_Climb[M], Move]]:
        fits = self._schedule.has_time_for_trial
        return [(climb, move) for climb, move in self._open_moves() if fits(move.compiles, count)]

    def _shares(self, climb: _Climb[M]) -> Mapping[str, float]:
        if climb.shares is None:
            climb.shares = {}
            with contextlib.suppress(Exception):  # The moves then keep their usual order.
                climb.shares = self._evaluator.shares(climb.holder.draft)
        return climb.shares

    def _try(self, climb: _Climb[M], move: Move) -> None:
        earlier, unconfirmed = len(self.trials), len(self._unconfirmed)
        climb.agenda.close(move)
        with self._attempt(str(move), climb.target, self._schedule.trial_deadline()):
            choice = self._narrowed(climb.plan, move) if move.way.by_site else move.choice
            self._challenge(str(move), climb, move.made_on(climb.plan, choice), climb.holder)
        for trial in self.trials[earlier:]:
            if trial.gain is not None:
                climb.agenda.reconsider(move, climb.holder.speed_up, trial.gain.ratio)
        if len(self._unconfirmed) == unconfirmed and time.monotonic() < self._deadline:
            self._remember(climb, move)
        held = [each.holder.draft for each in self._climbs]
        self._evaluator.drafts.keep_only([*self._prepared, *held])

    def _measure_against(self, climb: _Climb[M], move: Move) -> None:
        """A yardstick that wins belongs to no climb, so the next search must time it again."""
        if not self._schedule.has_time_for_trial(move.compiles):
            self.untried += 1
            return
        with self._attempt(str(move), climb.target, self._schedule.trial_deadline()):
            yardstick = self._evaluator.candidate({move.name: move.choice}, climb.target)
            self._contest(str(move), self._best, yardstick)
            if yardstick.speed_up < self._best.speed_up:
                self._remember(climb, move)

    def _narrowed(self, plan: Plan, move: Move) -> Choice:
        *needed, spec = move.choice
        before = self._evaluator.drafts.build([*passes_of(plan, before=move.name), *needed])
        narrowed = self._evaluator.narrowed(spec, before, self._schedule.site_deadline())
        return (*needed, narrowed) if narrowed else plan.get(move.name, ())

    def _prepare_next(self) -> None:
        options = [(c, move) for c, move in self._affordable_moves(2) if not move.way.by_site]
        for climb, move in options[:1]:
            self.prepare(move.made_on(climb.plan, move.choice))

    @contextlib.contextmanager
    def _attempt(self, change: str, target: Target, deadline: float) -> Iterator[None]:
        """Whatever goes wrong with a candidate costs only that candidate."""
        self._progress(f"Best {self._best.speed_up:.2f}x. Trying {change} ({target.name})")
        self._deadline = deadline
        try:
            yield
        except Exception as error:
            is_late = time.monotonic() > deadline
            reason = (
                "it hung, or took longer than the budget had left" if is_late else summarise(error)
            )
            self._record(Trial(change, "dropped", target.name, reason=reason))

    def _challenge(
        self, change: str, climb: _Climb[M], plan: Plan, opponent: Candidate[M], opens: bool = False
    ) -> None:
        """Goes on without each pass that turns out to fail."""
        while True:
            try:
                challenger = self._evaluator.candidate(plan, climb.target)
                has_won = self._contest(change, opponent, challenger, opens)
            except FailedPassError as error:
                culprit, reason = error.spec, summarise(error)
            except CheckError as error:
                if (blamed := self._culprit(challenger, climb.holder)) is None:
                    raise
                culprit, reason = blamed, summarise(error)
            else:
                if has_won or opens:
                    climb.holder = challenger if has_won else climb.holder
                    climb.plan, climb.shares = plan, None
                return
            self._record(Trial(str(culprit), "dropped", climb.target.name, reason=reason))
            plan = without(plan, culprit, climb.plan)

    def _culprit(self, failed: Candidate[M], holder: Candidate[M]) -> PassSpec | None:
        if time.monotonic() > self._deadline:
            return None
        check = partial(self._evaluator.enter, meanwhile=lambda: None)
        sound = holder.draft if holder.target is failed.target else None
        return self._evaluator.culprit(failed, sound, check)

    def _contest(
        self, change: str, holder: Candidate[M], challenger: Candidate[M], opens: bool = False
    ) -> bool:
        """Whether the challenger replaces the holder."""
        draft, target = challenger.draft, challenger.target
        if (target, draft.key) in self._seen:
            return False
        self._seen.add((target, draft.key))
        evaluator, started = self._evaluator, time.monotonic()
        try:
            evaluator.enter(challenger, (lambda: None) if opens else self._prepare_next)
            gain = self._duel(holder, challenger)
            reason, advances = self._judged(holder, challenger, gain, opens)
            rival = self._best
            if (
                not reason
                and rival is not holder
                and challenger.speed_up > _WITHIN_REACH * rival.speed_up
            ):
                # A product of noisy ratios must not decide between the two best.
                self._duel(rival, challenger)
            verdict: Verdict = "rejected" if reason else "kept"
            trial = Trial(change, verdict, target.name, gain, challenger.speed_up, reason)
            is_step = holder.target is target and challenger.plan.keys() >= holder.plan.keys()
            base = holder.draft if is_step else evaluator.stock.draft
            words = [draft.changes_since(base), target.route if opens else ""]
            self._record(replace(trial, passes=draft.key, summary=", ".join(filter(None, words))))
            if advances:
                self._finalists.append(challenger)
                self._schedule.reserve = evaluator.finishing_seconds(self._best)
            return advances
        finally:
            self._schedule.record_trial(time.monotonic() - started, challenger.compiles)
            if challenger not in self._finalists:
                evaluator.discard(challenger)
            held = {challenger, self._best, *(climb.holder for climb in self._climbs)}
            for candidate in set(self._finalists) - held:
                evaluator.entrants[candidate].leave()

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
        may_rescue = holder.flaw and challenger.speed_up > WORTHWHILE * self._best.speed_up
        if loss and not may_rescue:
            return loss, opens
        if not loss:
            challenger.speed_up = max(challenger.speed_up, holder.speed_up)  # It may be a tie.
        evaluator = self._evaluator
        challenger.flaw = why_too_late(evaluator.stock, challenger) or why_behind(
            evaluator, holder, challenger
        )
        reason = challenger.flaw or ("" if opens else self._why_unfinished(challenger))
        is_no_worse = not loss and reason == holder.flaw
        return reason, opens or not reason or is_no_worse

    def _why_unfinished(self, challenger: Candidate[M]) -> str:
        if not self._schedule.can_finish(needed := self._evaluator.finishing_seconds(challenger)):
            self._unconfirmed.append((challenger.speed_up, needed))
            return "the budget leaves no time to verify it"
        return ""
