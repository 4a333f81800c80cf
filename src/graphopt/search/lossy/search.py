"""Tries each runtime's schemes, repairs those that lose too much, and proves the best one."""

import contextlib
import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from graphopt.errors import CheckError, RunError, diagnose
from graphopt.formats.model import Model
from graphopt.limits import seconds_until
from graphopt.measure.quality.guard import Guard
from graphopt.measure.quality.metrics import metric_named
from graphopt.measure.quality.parts import Part
from graphopt.measure.quality.tally import Quality
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject, stored
from graphopt.measure.timing.arena import Entrant
from graphopt.measure.timing.footprint import bytes_at
from graphopt.measure.timing.paired import SpeedUp
from graphopt.measure.verification.results import Verification
from graphopt.porting.quantising import Quantization
from graphopt.scratch import raise_if_full
from graphopt.search.applying import applied_to_copy
from graphopt.search.evaluator import Candidate
from graphopt.search.lossy.exams import Exam
from graphopt.search.lossy.frontier import Point, frontier_of
from graphopt.search.lossy.lanes import Entry, Lane, narrowings, schemes_for
from graphopt.search.lossy.sensitivity import Group, Ranking, put_back
from graphopt.search.lossy.terms import Terms
from graphopt.search.outcome import Goal, Trial
from graphopt.search.referee import Referee
from graphopt.search.schedule import Schedule
from graphopt.search.stored import StoredEvaluator

_SELECTION_SHARE, _REPORT_SHARE = 0.03, 0.1
_LEAST_CALLS = 64
_PROBES = 32
_AIM = 0.8
"""The share of the limit that a repair aims at, after its lane has failed on new examples."""
_RACE_SECONDS = 10.0
_RANKING_SHARE = 0.6
"""Of the time that is left when a repair starts."""


class Proven(NamedTuple):
    entry: Entry
    verification: Verification
    speed_up: SpeedUp


class LossySearch:
    def __init__(
        self,
        evaluator: StoredEvaluator,
        referee: Referee[Model],
        goal: Goal,
        terms: Terms,
        schedule: Schedule,
        request: Request,
    ) -> None:
        """It goes on from the finalists of an exact search, whose models are still loaded."""
        self._evaluator, self._arena, self._referee = evaluator, evaluator.arena, referee
        self._goal, self._terms, self._schedule, self._request = goal, terms, schedule, request
        self._held, self._deadline = contextlib.ExitStack(), 0.0
        self._arena.timeout = lambda: seconds_until(self._deadline)
        self._original, best = evaluator.entrants[evaluator.stock], referee.best
        self._original_seconds = self._original.latency_seconds
        self.exact = self._exact_entry(best)
        self._measured, self._passing, self._failing = [self.exact], list[Entry](), list[Entry]()
        self._verified: dict[Candidate[Model], Verification] = {}
        self.turned_down = 0
        """The winners that the examples for the report have rejected."""
        self.untried, self._is_first = 0, True
        # The exact result stands in for the original wherever nothing is reported.
        stand_in, guard, parts = self.exact.entrant, terms.guard, terms.parts
        self._selection = self._exam(parts.selection, stand_in, guard, _SELECTION_SHARE)
        self.report = self._exam(parts.report, self._original, guard, _REPORT_SHARE)
        by_error = Guard(None, metric_named(f"error:{guard.metric.output}"))
        self._probe = self._exam(parts.calibration.first(_PROBES), stand_in, by_error, 1)
        schedule.reserve = evaluator.finishing_seconds(best) + self.report.seconds_for(stand_in)

    def close(self) -> None:
        self._held.close()

    def run(self) -> Proven | None:
        """None if the exact result stays the best."""
        for lane in self._lanes():
            with self._attempt(lane) as has_time:
                if has_time and not self._is_within(entry := self._tried(lane, ())):
                    self._failing.append(entry)
        self._repair_all()
        if self._terms.may_change_model:
            self._narrow()
        while (best := self._best) is not self.exact:
            self._deadline = math.inf
            if (proven := self._proven(best)) is not None:
                return proven
            self._passing.remove(best)
            self._repair_all()
        self._deadline = math.inf
        return None

    @property
    def _best(self) -> Entry:
        best, minimize = self.exact, self._terms.minimize
        for entry in self._passing:
            best = entry if entry.point.beats(best.point, minimize) else best
        return best

    def _repair_all(self) -> None:
        """Each that would be the best but for its drop. The others may yet get their turn."""
        for entry in sorted(self._failing, key=self._likely_cost):
            if self._is_ahead(entry.point):
                self._failing.remove(entry)
                with self._attempt(entry.lane) as has_time:
                    self.untried += has_time and not self._repair(entry.lane)

    def _likely_cost(self, entry: Entry) -> float:
        """Only for ranking: the further a drop is over the limit, the more a repair gives up."""
        return entry.point.cost(self._terms.minimize) * math.sqrt(max(entry.point.drop, 0))

    def settle_on(self, winner: Candidate[Model]) -> None:
        """The exact search's last checks may choose another finalist than its best so far."""
        self._measured[0] = self.exact = self._exact_entry(winner)
        self._passing.clear()

    def frontier(self) -> list[Point]:
        chosen = self._best
        return frontier_of([replace(e.point, is_chosen=e is chosen) for e in self._measured])

    def _exact_entry(self, best: Candidate[Model]) -> Entry:
        evaluator, size = self._evaluator, best.footprint.file_bytes if best.footprint else 0
        latency = self._original_seconds / best.speed_up
        point = Point(best.target.name, (), None, best.speed_up, latency, size)
        lane = Lane(evaluator, best.target, best.plan, None, best)
        return Entry(lane, point, None, evaluator.entrants[best])

    def _exam(self, part: Part, reference: Entrant, guard: Guard, share: float) -> Exam:
        calls = max(int(share * self._schedule.budget / reference.latency_seconds), _LEAST_CALLS)
        answers = Path(tempfile.mkdtemp(dir=self._terms.scratch), "answers")
        return Exam(part[:calls], reference, guard, answers)

    def _lanes(self) -> list[Lane]:
        """Within a scheme, the runtime whose float form is fastest comes first."""
        evaluator, floats = self._evaluator, dict[str, Lane]()
        for found in sorted(self._referee.finalists, key=lambda each: -each.speed_up):
            floats.setdefault(
                found.target.name, Lane(evaluator, found.target, found.plan, None, found)
            )
        met = {*floats, *(trial.target for trial in self._referee.trials)}
        self.untried += len({t.name for t in self._goal.targets if t.quantiser} - met)
        schemes = schemes_for(evaluator.stock.draft.model, self._terms.minimize)
        usable = [lane for lane in floats.values() if lane.target.quantiser is not None]
        return [replace(lane, scheme=scheme) for scheme in schemes for lane in usable]

    @contextlib.contextmanager
    def _attempt(self, lane: Lane) -> Iterator[bool]:
        """Whatever goes wrong in a lane costs only that lane. The first one is always tried."""
        schedule, is_first = self._schedule, self._is_first
        self._is_first = False
        has_time = is_first or schedule.has_time_for_trial(False)
        self.untried += not has_time
        self._deadline = schedule.required_deadline() if is_first else schedule.trial_deadline()
        schedule.begin_attempt()
        try:
            yield has_time
        except Exception as error:
            raise_if_full(error)  # That says nothing about the candidate.
            is_late = time.monotonic() > self._deadline
            self.untried += is_late
            reason = "it took longer than the budget had left" if is_late else diagnose(error)
            self._referee.record(Trial(str(lane), "dropped", lane.target.name, reason=reason))

    def _entered(self, lane: Lane, kept: Sequence[str]) -> tuple[Subject, Entrant]:
        return lane.entered(kept, self._terms, self._goal.file_stem, self._deadline)

    def _tried(self, lane: Lane, kept: Group) -> Entry:
        """Timed against the best so far, and measured unless the exact result is better anyway."""
        best, schedule, minimize = self._best, self._schedule, self._terms.minimize
        self._request.progress(
            f"Best {best.point.speed_up:.2f}x. Trying {lane} ({lane.target.name})"
        )
        subject, entrant = self._entered(lane, kept)
        entrant.enter()
        gain = self._arena.duel(best.entrant, entrant, schedule.duel_seconds() / 2)
        speed_up, made = best.point.speed_up * gain.ratio, lane.quantising
        point = Point(
            lane.target.name,
            tuple(map(str, lane.changes)),
            Quantization(lane.scheme, kept, route=made.target.route)
            if lane.scheme and made
            else None,
            speed_up,
            self._original_seconds / speed_up,
            bytes_at(subject.path.parent),
        )
        entry = Entry(lane, point, subject, entrant)
        reason = "" if self._is_ahead(point) else f"no gain in {minimize}"
        if point.beats(self.exact.point, minimize):
            quality = self._selection.quality_of(entrant, stops_early=True)
            entry.point = replace(point, quality=quality)
            self._measured.append(entry)
            reason = (
                reason if quality.within_limit else f"{quality.metric} drops by {quality.drop:.2g}"
            )
        self._record(entry, reason, gain)
        if entry.point.quality is None or not self._is_within(entry):
            lane.discard(subject, entrant)
        else:
            self._passing.append(entry)
        for each in self._passing:
            if each is not self._best:
                each.entrant.leave()
        schedule.end_trial(False)
        return entry

    def _record(self, entry: Entry, reason: str, gain: SpeedUp | None) -> None:
        point = entry.point
        self._referee.record(
            Trial(
                point.form,
                "rejected" if reason else "kept",
                point.target,
                gain,
                point.speed_up,
                reason,
            )
        )

    def _is_ahead(self, point: Point) -> bool:
        return point.beats(self._best.point, self._terms.minimize)

    @staticmethod
    def _is_within(entry: Entry) -> bool:
        return entry.point.quality is None or entry.point.quality.within_limit

    def _repair(self, lane: Lane) -> bool:
        """False if the time ran out first."""
        schedule, layers = self._schedule, list(lane.quantising.layers() if lane.quantising else ())
        ranked_by = time.monotonic() + _RANKING_SHARE * (schedule.left - schedule.reserve)

        def error_of(group: Group) -> float:
            if (key := frozenset(group)) in lane.errors:
                return lane.errors[key]
            self._request.progress(f"Ranking the layers for {lane} ({lane.target.name})")
            self._deadline = schedule.trial_deadline()
            subject, entrant = self._entered(lane, [name for name in layers if name not in group])
            try:
                return lane.errors.setdefault(key, self._probe.quality_of(entrant).drop ** 2)
            finally:
                lane.discard(subject, entrant)

        def suffices(kept: Group) -> bool:
            """Or whether keeping more would be of no use."""
            rest = tuple(name for name in layers if name not in kept)
            if lane.ceiling < math.inf and error_of(rest) > lane.ceiling:
                return False
            self._deadline = schedule.trial_deadline()
            schedule.begin_attempt()
            entry = self._tried(lane, kept)
            return self._is_within(entry) or not self._is_ahead(entry.point)

        return len(layers) < 2 or put_back(
            Ranking(layers, error_of),
            suffices,
            lambda: time.monotonic() < ranked_by,
            partial(schedule.has_time_for_trial, False),
        )

    def _narrow(self) -> None:
        """In the lane of the best so far, until a narrower model fails."""
        original, lead = self._evaluator.stock.draft.model, self._best
        kept = lead.point.quantization.keep_float if lead.point.quantization else ()
        signature = self._original.signature
        request = replace(
            self._request, calibration=self._terms.parts.calibration.as_one_call(signature)
        )
        for spec in narrowings(original, request):
            before, lane = (
                self._best,
                Lane(self._evaluator, lead.lane.target, lead.lane.plan, lead.lane.scheme),
            )
            lane.changes = (spec,)
            with self._attempt(lane) as has_time:
                if has_time:
                    narrow, _ = applied_to_copy(request, original, spec, records_regions=False)
                    subject = self._held.enter_context(stored(narrow))
                    lane.evaluator = StoredEvaluator(
                        subject, self._request, self._goal, self._arena
                    )
                    self._held.callback(lane.evaluator.close)
                    lane.evaluator.start(lambda: None)
                    before = self._tried(lane, kept)
            if before.lane is not lane or not self._is_within(before):
                return

    def _proven(self, entry: Entry) -> Proven | None:
        """Its float form gets the full verification, and it the examples that nothing has seen."""
        lane, schedule = entry.lane, self._schedule
        assert lane.parent is not None
        try:
            if lane.parent not in self._verified:
                checked = lane.evaluator.verify(lane.parent, may_convert_again=False)
                self._verified[lane.parent] = checked
            verification = self._verified[lane.parent]
            self._request.progress("Measuring the result on the remaining examples")
            verification.quality = quality = self.report.quality_of(entry.entrant)
        except (CheckError, RunError) as error:
            point = entry.point
            self._referee.record(Trial(point.form, "dropped", point.target, reason=str(error)))
            return None
        if not quality.within_limit:
            self.turned_down += 1
            # The examples for selection have passed it, so only its plain error can ask for more.
            share = _AIM * _share_within(quality, entry.point.quality or quality)
            lane.ceiling = (share * self._probe.quality_of(entry.entrant).drop) ** 2
            entry.point = replace(entry.point, quality=quality)
            self._failing.append(entry)
            schedule.reserve = self.report.seconds_for(self.exact.entrant) + _RACE_SECONDS
            self._record(
                entry, f"{quality.metric} drops by {quality.drop:.2g} on new examples", None
            )
            return None
        scopes = ["against the narrowed model"] * bool(lane.changes) + ["before quantising"] * bool(
            lane.scheme
        )
        verification.scope = " and ".join(scopes)
        times = self._arena.race([self._original, entry.entrant], schedule.confirm_seconds())
        return Proven(entry, verification, SpeedUp.of(*times))


def _share_within(failed: Quality, passed: Quality) -> float:
    """The limit over the drop. Both parts count, since one alone may have been unlucky."""
    limit, examples = failed.max_drop or 0, failed.examples + passed.examples
    drop = (failed.drop * failed.examples + passed.drop * passed.examples) / examples
    return limit / drop if drop > limit else 1.0
