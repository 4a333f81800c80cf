"""Climbs from the usual winners to the fastest candidate, one measured change at a time."""

import contextlib
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic

from graphopt.errors import CheckError, diagnose, summarise
from graphopt.limits import seconds_until
from graphopt.pipelines.plans import Choice, Move, Plan, confined, least_plan, passes_of, without
from graphopt.progress import Progress, silent
from graphopt.rewriting.options import PassSpec
from graphopt.scratch import raise_if_full
from graphopt.search.agenda import Agenda
from graphopt.search.drafts import Draft, FailedPassError, M
from graphopt.search.evaluator import Candidate, Evaluator
from graphopt.search.finishing import Finding, finish
from graphopt.search.judging import BEHIND, TOO_LATE, room_for_constants
from graphopt.search.memory import Memory
from graphopt.search.outcome import Goal, Shortfall, Trial
from graphopt.search.referee import WITHIN_REACH, Referee
from graphopt.search.schedule import Schedule
from graphopt.targets import Target

_LEAST = "only what the target needs"


@dataclass(eq=False)
class _Climb(Generic[M]):
    """For one runtime."""

    target: Target
    agenda: Agenda
    holder: Candidate[M]
    plan: Plan = field(default_factory=dict)
    sound: Plan | None = None
    """The last plan that held at another batch size."""
    shares: Mapping[str, float] | None = None

    @property
    def name(self) -> str:
        return f"{self.target.name} {self.target.route}".strip()


def _by_promise(targets: Sequence[Target]) -> list[Target]:
    """Every runtime's first route comes before any second one."""

    def rank(target: Target) -> tuple[int, int]:
        routes = [each for each in targets if each.name == target.name]
        return routes.index(target), -target.promise

    return sorted(targets, key=rank)


class Search(Generic[M]):
    def __init__(
        self, evaluator: Evaluator[M], goal: Goal, schedule: Schedule, progress: Progress = silent
    ) -> None:
        self._evaluator, self._goal = evaluator, goal
        self._schedule, self._progress = schedule, progress
        self.referee = Referee(evaluator, goal, schedule)
        self.trials = self.referee.trials
        self.untried = 0
        self.remembered = 0
        """How many moves an earlier search has decided."""
        self._memory = Memory()
        self.shortfall: Shortfall | None = None
        stock = evaluator.stock
        self._climbs = [_Climb(t, Agenda(goal, t), stock) for t in _by_promise(goal.targets)]
        self._unopened: list[_Climb[M]] = []
        self._prepared: list[Draft[M]] = []
        self._deadline = 0.0

    def prepare(self, plan: Plan | None = None) -> None:
        """Build a candidate, by default the first, while a worker is busy with another."""
        with contextlib.suppress(FailedPassError):  # Its own trial reports the fault.
            passes = passes_of(self._climbs[0].agenda.opening if plan is None else plan)
            self._prepared = [self._evaluator.drafts.build(passes)]

    def run(self) -> Finding[M]:
        self.begin()
        self.explore()
        return self.conclude()

    def begin(self) -> None:
        evaluator = self._evaluator
        self._schedule.reserve = evaluator.finishing_seconds(evaluator.stock)
        evaluator.arena.timeout = lambda: seconds_until(self._deadline)
        self._memory = evaluator.memory()
        self._climbs.sort(key=lambda climb: self._memory.turn_of(climb.name))
        self._unopened = list(self._climbs)

    def open(self, targets: Container[Target]) -> None:
        evaluator, schedule, referee = self._evaluator, self._schedule, self.referee
        for climb in [each for each in self._unopened if each.target in targets]:
            self._unopened.remove(climb)
            if (branch := evaluator.shape_branch()) is not None:
                climb.agenda.compile_behind(branch)
            if referee.best is not evaluator.stock and not schedule.has_time_for_trial(False):
                self.untried += 1
                continue
            self._open(climb)
            self._confine(climb)
            self._note_standing(climb)

    def explore(self) -> None:
        evaluator, schedule, referee = self._evaluator, self._schedule, self.referee
        self.open(self._goal.targets)
        while options := self._affordable_moves():
            schedule.trials_ahead = len(self._open_moves()) - 1
            self._try(*options[0])
        self.untried += len(self._open_moves())
        self._fall_back(self._climbs[0])
        for climb in self._climbs if evaluator.tries_yardsticks else ():
            for move in climb.agenda.yardsticks:
                self._measure_against(climb, move)
        lost, needed = max(referee.unconfirmed, default=(0.0, schedule.reserve))
        unconfirmed = lost if lost > referee.best.speed_up else None
        if self.untried or unconfirmed:
            self.shortfall = Shortfall(schedule.enough_for(self.untried, needed), unconfirmed)

    def conclude(self) -> Finding[M]:
        evaluator, schedule, referee = self._evaluator, self._schedule, self.referee
        searched = len(self.trials)
        finding = finish(evaluator, referee.finalists, self._goal, schedule, referee.record)
        if any(trial.verdict == "dropped" for trial in self.trials[searched:]):
            self._memory.forget()
        if finding is None:
            reason = next((trial.reason for trial in self.trials if trial.verdict == "dropped"), "")
            raise CheckError(f"No candidate for {self._goal.targets[0].name} works. {reason}")
        return finding

    def _open(self, climb: _Climb[M]) -> None:
        """The opening holds its place even if it is slower, since later moves build on it."""
        schedule, target = self._schedule, climb.target
        deadline = schedule.trial_deadline if target.converts else schedule.required_deadline
        if not (has_result := self.referee.best.target in self._goal.targets):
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
        fallback = _LEAST if least else "no rewrites"
        for plan, words in ((climb.agenda.opening, "the usual rewrites"), (least, fallback)):
            change = f"{words}, {target.route}" if target.route else words
            with self._attempt(change, target, deadline()):
                self._challenge(change, climb, plan, self._opponent(climb), opens=True)
                return
            if target.converts and (has_result or time.monotonic() < self._deadline):
                return  # Time is up, or the hunt for a pass to blame has tried the original.

    def _opponent(self, climb: _Climb[M]) -> Candidate[M]:
        return self._evaluator.stock if climb is self._climbs[0] else self.referee.best

    def _remember(self, climb: _Climb[M], move: Move) -> None:
        """A pass of the user's own may be another one by the next run."""
        self._memory.plans[climb.name] = climb.plan
        if move.definition.run.__module__.startswith("graphopt."):
            self._memory.decided.setdefault(climb.name, []).append(str(move))
        self._note_standing(climb)

    def _note_standing(self, climb: _Climb[M]) -> None:
        has_opened = climb.holder.target is climb.target
        self._memory.standings[climb.name] = climb.holder.speed_up if has_opened else 0.0
        self._memory.save()

    def _open_moves(self) -> list[tuple[_Climb[M], Move]]:
        """The most promising first."""
        found = []
        for climb in self._climbs:
            holder = climb.holder
            standing = holder.speed_up / self.referee.best.speed_up
            is_in_reach = standing >= WITHIN_REACH or self.referee.best.target is climb.target
            if holder.target is climb.target and is_in_reach:
                ranked = climb.agenda.ranked(climb.plan, holder.speed_up, self._shares(climb))
                found += [(gain * standing, climb, move) for gain, move in ranked if gain > 0]
        return [option[1:] for option in sorted(found, key=lambda option: -option[0])]

    def _affordable_moves(self, count: int = 1) -> list[tuple[_Climb[M], Move]]:
        fits = self._schedule.has_time_for_trial
        return [
            (climb, move)
            for climb, move in self._open_moves()
            if fits(move.compiles or climb.holder.compiles, count)
        ]

    def _shares(self, climb: _Climb[M]) -> Mapping[str, float]:
        if climb.shares is None:
            climb.shares = {}
            with contextlib.suppress(Exception):  # The moves then keep their usual order.
                climb.shares = self._evaluator.shares(climb.holder.draft)
        return climb.shares

    def _try(self, climb: _Climb[M], move: Move) -> None:
        earlier, unconfirmed = len(self.trials), len(self.referee.unconfirmed)
        holder = climb.holder
        climb.agenda.close(move)
        with self._attempt(str(move), climb.target, self._schedule.trial_deadline()):
            for choice in self._choices(climb, move):
                self._challenge(str(move), climb, move.made_on(climb.plan, choice), climb.holder)
        for trial in self.trials[earlier:]:
            if trial.gain is not None:
                climb.agenda.reconsider(move, climb.holder.speed_up, trial.gain.ratio)
        if len(self.referee.unconfirmed) == unconfirmed and time.monotonic() < self._deadline:
            self._remember(climb, move)
        if climb.holder is not holder:
            self._confine(climb)
        held = [each.holder.draft for each in self._climbs]
        self._evaluator.drafts.keep_only([*self._prepared, *held])

    def _confine(self, climb: _Climb[M]) -> None:
        """A holder that loses at another batch size may still serve the timed shapes."""
        holder, referee, branch = climb.holder, self.referee, self._evaluator.shape_branch()
        is_due = holder.flaw == BEHIND and holder.speed_up > referee.to_beat
        if not (branch and is_due and self._schedule.has_time_for_trial(holder.compiles)):
            return
        change = "the same for the timed shapes only"
        with self._attempt(change, climb.target, self._schedule.trial_deadline()):
            if referee.may_confine(holder):
                plan = confined(holder.plan, branch, climb.sound or least_plan(climb.target))
                candidate = self._evaluator.candidate(plan, climb.target)
                self._contest(change, referee.best, replace(candidate, is_confined=not climb.sound))

    def _fall_back(self, climb: _Climb[M]) -> None:
        """Where the original cannot be the result, the least change to it stands in."""
        best, target = self.referee.best, climb.target
        if (least := least_plan(target)) and (best.flaw or best.speed_up < 1):
            with self._attempt(_LEAST, target, self._schedule.required_deadline()):
                self._contest(_LEAST, best, self._evaluator.candidate(least, target))

    def _measure_against(self, climb: _Climb[M], move: Move) -> None:
        """A yardstick that wins belongs to no climb, so the next search must time it again."""
        if not self._schedule.has_time_for_trial(move.compiles):
            self.untried += 1
            return
        with self._attempt(str(move), climb.target, self._schedule.trial_deadline()):
            yardstick = self._evaluator.candidate({move.name: move.choice}, climb.target)
            self._contest(str(move), self.referee.best, yardstick)
            if yardstick.speed_up < self.referee.best.speed_up:
                self._remember(climb, move)

    def _choices(self, climb: _Climb[M], move: Move) -> Iterator[Choice]:
        if not move.way.room:
            yield self._narrowed(climb.plan, move) if move.way.by_site else move.choice
            return
        *needed, spec = move.choice
        room, earlier = room_for_constants(self._evaluator.stock, climb.holder), len(self.trials)
        for size in (room, room // 2) if room else ():
            yield *needed, replace(spec, options={**spec.options, move.way.room: str(size)})
            is_late = any(trial.reason == TOO_LATE for trial in self.trials[earlier:])
            if not is_late or not self._schedule.has_time_for_trial(False):
                return

    def _narrowed(self, plan: Plan, move: Move) -> Choice:
        *needed, spec = move.choice
        before = self._evaluator.drafts.build([*passes_of(plan, before=move.name), *needed])
        narrowed = self._evaluator.narrowed(spec, before, self._schedule.site_deadline())
        return (*needed, narrowed) if narrowed else plan.get(move.name, ())

    def _prepare_next(self) -> None:
        affordable = self._affordable_moves(2)
        options = [(c, move) for c, move in affordable if not (move.way.by_site or move.way.room)]
        for climb, move in options:
            self.prepare(move.made_on(climb.plan, move.choice))
            if self._prepared != [climb.holder.draft]:
                return

    @contextlib.contextmanager
    def _attempt(self, change: str, target: Target, deadline: float) -> Iterator[None]:
        """Whatever goes wrong with a candidate costs only that candidate."""
        self._progress(f"Best {self.referee.best.speed_up:.2f}x. Trying {change} ({target.name})")
        self._deadline = deadline
        self._schedule.begin_attempt()
        try:
            yield
        except Exception as error:
            raise_if_full(error)  # That says nothing about the candidate.
            is_late = time.monotonic() > deadline
            reason = (
                "it hung, or took longer than the budget had left" if is_late else diagnose(error)
            )
            self.referee.record(Trial(change, "dropped", target.name, reason=reason))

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
                if has_won and challenger.elsewhere and not challenger.flaw:
                    climb.sound = plan
                return
            self.referee.record(Trial(str(culprit), "dropped", climb.target.name, reason=reason))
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
        meanwhile = (lambda: None) if opens else self._prepare_next
        try:
            return self.referee.contest(change, holder, challenger, meanwhile, opens)
        finally:
            self.referee.unload_all_but({challenger, *(climb.holder for climb in self._climbs)})
