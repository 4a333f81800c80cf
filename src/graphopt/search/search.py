"""Climbs from the usual winners to the fastest variant, one measured change at a time."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from graphopt.analysis.fact import Fact
from graphopt.cost.estimating import estimate_program
from graphopt.errors import CheckError
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject
from graphopt.measure.timing.paired import SpeedUp
from graphopt.measure.verification import noise
from graphopt.measure.verification.judging import Judge
from graphopt.measure.verification.randomness import random_source
from graphopt.measure.verification.yardsticks import Yardsticks
from graphopt.rewriting.options import PassSpec
from graphopt.runtimes import Arrays
from graphopt.runtimes.runner import summarise
from graphopt.search.arena import Arena
from graphopt.search.baseline import measure_baseline
from graphopt.search.candidates import Candidate, Workshop
from graphopt.search.decisions import WHOLE_MODEL_XLA, Plan, passes_before, passes_of
from graphopt.search.moves import Agenda, Move
from graphopt.search.outcome import TENSORFLOW, Goal, Trial
from graphopt.search.schedule import Schedule
from graphopt.search.sites import SiteSelector
from graphopt.search.variants import Variant, VariantBuilder

T = TypeVar("T")

# Rounding may tip a few integers over. The final verification tells whether that is the cause.
_TIPPED_SHARE = 0.01
_MIN_GAIN = 1.015
# How far behind the best runtime another may be and still be worth tuning.
_WITHIN_REACH = 0.7


@dataclass
class _Lane:
    """The climb for one runtime."""

    target: str
    agenda: Agenda
    holder: Candidate
    plan: Plan = field(default_factory=dict)
    shares: dict[str, float] | None = None


class Search:
    def __init__(
        self, original: Subject, request: Request, goal: Goal, arena: Arena, schedule: Schedule
    ) -> None:
        self._request, self._goal, self._arena, self._schedule = request, goal, arena, schedule
        request.progress("Timing the original")
        self._variants = VariantBuilder(original.model, request)
        self._prepared: list[Variant] = []
        opening = passes_of(Agenda(goal, goal.targets[0]).opening())
        self.baseline = self._while_building(
            opening, partial(measure_baseline, arena, original, request, goal.calls)
        )
        self.workload = arena.workload
        signature, feeds = self.baseline.entrant.signature, self.baseline.samples[0].feeds
        example = {signature.inputs[name].tensor: Fact(a.shape) for name, a in feeds.items()}
        self._sites = SiteSelector(arena, self._variants, example)
        self._is_random = random_source(original.model.program, signature) is not None
        self._yardsticks = Yardsticks(original.model.program, signature, goal.tolerance)
        self.workshop = Workshop(
            original, request, self.baseline.entrant.target.runtime, goal.file_stem
        )
        self.stock = Candidate(self._variants.original, TENSORFLOW, original, self.baseline.entrant)
        self.trials: list[Trial] = []
        self.finalists = [self.stock]
        """Each candidate that was the best of its kind, for when a faster one fails later."""
        self.untried = 0
        self._seen = {(TENSORFLOW, self.stock.variant.key)}
        self._lanes = [_Lane(target, Agenda(goal, target), self.stock) for target in goal.targets]
        schedule.batch_sizes = 2 if self.baseline.has_free_batch else 1
        schedule.expect(self.stock, self.stock)

    @property
    def best(self) -> Candidate:
        eligible = [c for c in self.finalists if c.target in self._goal.targets]
        return max(eligible or self.finalists, key=lambda candidate: candidate.speed_up)

    def record(self, trial: Trial) -> None:
        self.trials.append(replace(trial, elapsed_seconds=self._schedule.elapsed))

    def run(self) -> None:
        for lane in self._lanes:
            self._open(lane)
        if TENSORFLOW in self._goal.targets:
            with self._attempt("XLA on the whole original", TENSORFLOW) as change:
                self._arena.deadline = self._schedule.required_deadline()
                self._challenge(change, self.best, [PassSpec.parse(WHOLE_MODEL_XLA)], TENSORFLOW)
        while options := list(self._open_moves()):
            if not self._schedule.has_time_for_trial():
                self.untried = len(options)
                return
            _, lane, move = max(options, key=lambda option: option[0])
            self._try(lane, move)

    def _open(self, lane: _Lane) -> None:
        """The opening holds its lane even if it is slower, since later moves build on it."""
        for plan, change in ((lane.agenda.opening(), "the usual rewrites"), ({}, "no rewrites")):
            with self._attempt(change, lane.target):
                if lane.target == TENSORFLOW:
                    self._arena.deadline = self._schedule.required_deadline()
                if self._goal.targets == (lane.target,) != (TENSORFLOW,):
                    self._arena.deadline = self._schedule.last_resort_deadline()
                opponent = self.best if lane is not self._lanes[0] else self.stock
                found = self._challenge(change, opponent, passes_of(plan), lane.target, True)
                lane.holder, lane.plan = found or self.stock, plan
                return
        if self._goal.targets == (lane.target,) and self.workshop.pin(
            lane.target, self.trials[0].reason
        ):
            self._seen.clear()
            self._open(lane)

    def _open_moves(self) -> Iterator[tuple[float, _Lane, Move]]:
        for lane in self._lanes:
            standing = lane.holder.speed_up / self.best.speed_up
            if lane.holder.target == lane.target and (
                standing >= _WITHIN_REACH or self.best.target == lane.target
            ):
                for gain, move in lane.agenda.ranked(
                    lane.plan, lane.holder.speed_up, self._shares(lane)
                ):
                    if gain > 0:
                        yield gain * standing, lane, move

    def _try(self, lane: _Lane, move: Move) -> None:
        earlier = len(self.trials)
        lane.agenda.close(move)
        with self._attempt(move.describe(lane.plan), lane.target) as change:
            choice = self._narrowed(lane.plan, move) if move.option.by_site else move.option.choice
            plan = {**lane.plan, move.decision.name: choice}
            if found := self._challenge(change, lane.holder, passes_of(plan), lane.target):
                lane.holder, lane.plan, lane.shares = found, plan, None
        for trial in self.trials[earlier:]:
            if trial.gain is not None:
                lane.agenda.reconsider(move, lane.holder.speed_up, trial.gain.ratio)
        self._variants.keep_only([*self._prepared, *(each.holder.variant for each in self._lanes)])

    def _narrowed(self, plan: Plan, move: Move) -> tuple[PassSpec, ...]:
        earlier, kept = passes_before(plan, move.decision), list[PassSpec]()
        for spec in move.option.choice:
            before = self._variants.build([*earlier, *kept])
            narrowed = self._sites.narrowed(spec, before, self._schedule.site_deadline())
            kept += [narrowed] if narrowed else []
        return tuple(kept)

    def _while_building(self, passes: list[PassSpec], work: Callable[[], T]) -> T:
        """A worker loads and compiles on one core, which leaves another for the next candidate."""
        if self._goal.calls is not None or self._request.more_shapes:
            return work()  # Here the time of compiling is itself being measured.
        pool = ThreadPoolExecutor(1)
        result = pool.submit(work)
        pool.shutdown(wait=False)
        with contextlib.suppress(Exception):  # Its own trial reports the fault.
            self._prepared = [self._variants.build(passes)]
        return result.result()

    def _likely_next(self) -> list[PassSpec]:
        options = [option for option in self._open_moves() if not option[2].option.by_site]
        if not options or not self._schedule.has_time_for_trial(count=2):
            return []
        _, lane, move = max(options, key=lambda option: option[0])
        return passes_of({**lane.plan, move.decision.name: move.option.choice})

    @contextlib.contextmanager
    def _attempt(self, change: str, target: str) -> Iterator[str]:
        """Whatever goes wrong with a candidate costs only that candidate."""
        self._request.progress(f"Best {self.best.speed_up:.2f}x. Trying {change} ({target})")
        self._arena.deadline = self._schedule.trial_deadline()
        try:
            yield change
        except Exception as error:
            reason = summarise(error)
            if time.monotonic() > (self._arena.deadline or math.inf):
                reason = "it hung, or took longer than the budget had left"
            self.record(Trial(change, "dropped", target, reason=reason))

    def _challenge(
        self,
        change: str,
        holder: Candidate,
        passes: list[PassSpec],
        target: str,
        opens: bool = False,
    ) -> Candidate | None:
        """The new candidate, if it replaces the holder."""
        started = time.monotonic()
        variant = self._variants.build(passes)
        if (target, variant.key) in self._seen:
            return None
        self._seen.add((target, variant.key))
        challenger = self.workshop.write(variant, target, self._arena.deadline)
        is_kept = False
        try:
            entering = partial(self._arena.enter, challenger.entrant)
            self._check(self._while_building([] if opens else self._likely_next(), entering))
            seconds = self._schedule.duel_seconds()
            gain = self._arena.duel(holder.entrant, challenger.entrant, seconds)
            challenger.speed_up = holder.speed_up * gain.ratio
            reason = "" if opens and gain.ratio > 1 else self._why_not(challenger, gain)
            rival = self.best
            if (
                not reason
                and rival is not holder
                and challenger.speed_up > _WITHIN_REACH * rival.speed_up
            ):
                # A product of noisy ratios must not decide between the two best.
                lead = self._arena.duel(rival.entrant, challenger.entrant, seconds)
                challenger.speed_up = rival.speed_up * lead.ratio
            verdict = Trial(
                change, "rejected" if reason else "kept", target, gain, challenger.speed_up, reason
            )
            self.record(verdict)
            is_kept = opens or not reason
        finally:
            self._schedule.record_trial(time.monotonic() - started)
            if is_kept:
                self.finalists.append(challenger)
                self._schedule.expect(self.stock, self.best)
            else:
                self.workshop.discard(challenger)
            self._unload_all_but_holders(challenger, is_kept)
        return challenger if is_kept else None

    def _why_not(self, challenger: Candidate, gain: SpeedUp) -> str:
        if gain.high < 1:
            return "slower"
        if gain.ratio < _MIN_GAIN or gain.low < 1 - (gain.ratio - 1) / 2:
            return "no gain beyond the noise"
        if not self._schedule.can_finish(self.stock, challenger):
            return "the budget leaves no time to verify it"
        return ""

    def _unload_all_but_holders(self, challenger: Candidate, is_kept: bool) -> None:
        kept = {lane.holder for lane in self._lanes} | {self.best}
        for candidate in (
            {*self.finalists, challenger} - kept - ({challenger} if is_kept else set())
        ):
            self._arena.leave(candidate.entrant)

    def _check(self, actual: list[Arrays]) -> None:
        if self._is_random:
            return  # Only the final verification can fix the seeds.
        calls = zip(self.workload.feeds, self.baseline.expected, actual, strict=True)
        for feeds, expected, found in calls:
            judge = Judge(expected, self._yardsticks.coarse, is_ranked=self._yardsticks.is_ranked)
            for difference in judge.with_noise(found, self._under_noise(feeds)):
                is_close = not difference.tolerance and difference.error <= _TIPPED_SHARE
                if not difference.agrees and not is_close:
                    raise CheckError(f"It failed verification. Output {difference}")

    def _under_noise(self, feeds: Arrays) -> Iterator[Arrays]:
        self._arena.ready([self.stock.entrant])
        for turn in range(noise.TURNS):
            yield self._arena.run(self.stock.entrant, noise.shaken_feeds(feeds, turn))[1]

    def _shares(self, lane: _Lane) -> dict[str, float]:
        if lane.shares is None:
            lane.shares = {}
            with contextlib.suppress(Exception):  # The moves then keep their usual order.
                lane.shares = self._predicted_shares(lane.holder.variant)
        return lane.shares

    def _predicted_shares(self, variant: Variant) -> dict[str, float]:
        signature, feeds = self.baseline.entrant.signature, self.baseline.samples[0].feeds
        estimate = estimate_program(
            variant.model.program, signature, feeds, train=self._request.train
        )
        total = sum(op.predicted_seconds for op in estimate.ops)
        # An op that is fused away costs nothing now, but a rewrite of it may still matter.
        return {g.name: g.predicted_seconds / total + 0.01 for g in estimate.by_type() if total}
