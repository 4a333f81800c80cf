"""Evaluates the candidates of a stored model: as files in scratch space, loaded in a worker."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from graphopt.analysis.fact import Fact
from graphopt.cost.estimating import estimate_program
from graphopt.errors import CheckError, RunError, WorkerDiedError
from graphopt.formats.model import Model
from graphopt.ir import types
from graphopt.ir.protos import write_program
from graphopt.measure.caveats import needs_xla
from graphopt.measure.hosts import FOLLOWING, Host, Loaded
from graphopt.measure.request import Request
from graphopt.measure.safety import keeps_state
from graphopt.measure.subject import Subject
from graphopt.measure.timing.arena import Arena, Entrant
from graphopt.measure.timing.footprint import Footprint, bytes_at
from graphopt.measure.timing.paired import SAME, SpeedUp
from graphopt.measure.timing.workload import batched_inputs, with_other_batch
from graphopt.measure.verification import host_pairs, noise
from graphopt.measure.verification.host_pairs import Hosts
from graphopt.measure.verification.judging import Judge
from graphopt.measure.verification.randomness import random_source
from graphopt.measure.verification.results import Verification
from graphopt.measure.verification.verify import verify_rewrite
from graphopt.measure.verification.yardsticks import Yardsticks
from graphopt.passes.branch_on_shape import BRANCH_ON_SHAPE
from graphopt.pipelines.catalogue import catalogue
from graphopt.pipelines.plans import Plan, least_plan, passes_of
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.registry import TIMED_ONLY
from graphopt.search.applying import Applier
from graphopt.search.drafts import Draft, Drafts
from graphopt.search.evaluator import Candidate, Evaluator
from graphopt.search.files import CandidateFiles
from graphopt.search.memory import Memory
from graphopt.search.outcome import Goal
from graphopt.search.sites import SiteSelector
from graphopt.targets import Target
from graphopt.targets.runner import Arrays
from graphopt.targets.tensorflow import TENSORFLOW
from graphopt.targets.tensorflow.loaders import tensorflow_loader
from graphopt.workers import conditions, deadlines

T = TypeVar("T")

_CALLS_FOR_SEVERAL_SHAPES = 1000
# Rounding may tip a few integers over. The final verification tells whether that is the cause.
_TIPPED_SHARE = 0.01
_RACE_SECONDS = 4.0
_REGION_SECONDS = 0.06
_BEYOND_LUCK = 1.25
"""A smaller gain may be owed to one process's memory layout, so a fresh process confirms it."""
_CALLS = 12
"""About as many as a verification makes, counted in calls of the timed size."""
_BATCH_SECONDS = 0.8
"""A slow model's second batch is so small that it takes no longer."""


class StoredEvaluator(Evaluator[Model]):
    tries_yardsticks = True

    def __init__(self, original: Subject, request: Request, goal: Goal, arena: Arena) -> None:
        self._request, self._goal, self.arena = request, goal, arena
        self._original = replace(original, session="session" if goal.targets[0].session else None)
        self._signature = original.signature(request.signature)
        self.drafts = Drafts(original.model, Applier(request))
        self.stock = Candidate(self.drafts.original, self._home_of_original())
        self.entrants = {}
        self.files = CandidateFiles(original.model, request, goal)
        self._checkers: Hosts | None = None
        self._held = contextlib.ExitStack()

    def close(self) -> None:
        self._held.close()
        self.files.close()

    def start(self, meanwhile: Callable[[], None]) -> None:
        """Time the original, which sets the workload and the outputs to expect."""
        arena, program, signature = self.arena, self._original.model.program, self._signature
        self._request.progress("Timing the original")
        lead = partial(arena.lead, self._original, self._request)
        self.entrants[self.stock], self.expected = self._beside(lead, meanwhile)
        several = _CALLS_FOR_SEVERAL_SHAPES if len(arena.workload.feeds) > 1 else None
        arena.workload = replace(arena.workload, calls=self._goal.calls or several)
        feeds, host = arena.workload.feeds[0], self.entrants[self.stock].host
        example = {signature.inputs[name].tensor: Fact(a.shape) for name, a in feeds.items()}
        stock = self.entrants[self.stock]
        working = stock.load_seconds + stock.compile_seconds(1) + 6 * stock.latency_seconds
        self._import_seconds = max(host.call(time.process_time) - working, 1.0)
        self.stock.footprint = self._footprint(self.stock, self._original.path)
        self._sites = SiteSelector(
            lambda *call: host.call(*call, timeout=arena.timeout()), self._request, example
        )
        self._is_random = random_source(program, signature) is not None
        self._is_repeatable = not self._is_random and not any(
            keeps_state(program, each) or (each != signature and random_source(program, each))
            for each in {signature.name: signature, **program.signatures}.values()
        )
        self._yardsticks = Yardsticks(program, signature, self._goal.tolerance)

    def candidate(self, plan: Plan, target: Target) -> Candidate[Model]:
        """Passes use one core, so the verification's workers start beside the first ones."""
        if self._checkers is None and len(self.entrants) > 1:
            self._checkers = self._held.enter_context(host_pairs.borrowed())
        return super().candidate(plan, target)

    def enter(self, candidate: Candidate[Model], meanwhile: Callable[[], None]) -> None:
        if self._checkers is not None:
            self._checkers.wait()
        started = time.monotonic()
        candidate.target.check_installed()
        program = candidate.draft.model.program
        candidate.compiles = not candidate.target.converts and needs_xla(program)
        if candidate.compiles and not candidate.target.has_xla:
            command = f"graphopt inspect --target {candidate.target.name}"
            raise CheckError(f"It holds an op that only XLA runs. `{command}` names it.")

        def load_and_check(subject: Subject) -> None:
            self.files.subjects[candidate] = subject
            Evaluator.discard(self, candidate)  # An earlier attempt's entrant.
            entrant = self.entrants[candidate] = self.entrant(self.arena, candidate)
            try:
                self._check(self._beside(entrant.enter, meanwhile))
            except RunError as error:
                raise CheckError(error) from error
            candidate.footprint = self._footprint(candidate, subject.path.parent)

        if candidate.target.converts:
            conversion, timeout = self.files.conversion(candidate), self.arena.timeout()
            conversion.passing(load_and_check, None if timeout is None else started + timeout)
            self.files.failures.setdefault(candidate.target, list(conversion.failures))
        else:
            load_and_check(self.files.written(candidate))

    def verify(self, candidate: Candidate[Model], may_convert_again: bool = True) -> Verification:
        reports, tolerance = candidate.draft.reports, self._goal.tolerance
        if not candidate.target.converts:
            subject = self.files.written(candidate)
            return verify_rewrite(self._original, subject, reports, self._request, tolerance)
        conversion = self.files.conversion(candidate)
        verification = conversion.verified(self._original, reports, tolerance, may_convert_again)
        self.files.subjects[candidate] = conversion.file()
        return verification

    def confirm(self, winner: Candidate[Model], seconds: float) -> tuple[Verification, SpeedUp]:
        """Loading and compiling take longest, so verification and race share the loaded models."""
        self.arena.timeout = lambda: None
        if not (stays := self._stays_loaded(winner)):
            self.arena.close()
        if winner is self.stock:
            return self.verify(winner), SAME
        old = self.entrants[self.stock]
        kept = None if winner.target.converts else self.entrants.get(winner)  # A file may change.
        with (
            self._held,
            contextlib.closing(self.arena),
            host_pairs.borrowed() as hosts,
            hosts.standing_in(old.host if stays else None),
        ):
            own, other = hosts.pair
            with own.housing([old, kept] if kept else [old]):
                verification, memory = self._verified_and_weighed(winner, other)
            self._request.progress("Confirming the gain")
            new = kept or self.entrant(self.arena, winner)
            with own.housing([new]):
                speed_up = SpeedUp.of(*self.arena.race([old, new], seconds))
        self.entrants[winner] = new
        memory = max(new.memory_bytes, memory)
        winner.footprint = winner.footprint and replace(winner.footprint, memory_bytes=memory)
        return verification, speed_up

    def _verified_and_weighed(
        self, winner: Candidate[Model], fresh: Host
    ) -> tuple[Verification, int]:
        """Only a process that has freed no earlier candidate shows the memory that it takes."""
        if winner not in self.entrants:
            return self.verify(winner), 0
        loader = self.files.subjects[winner].loaders()[-1]
        with contextlib.closing(Loaded(fresh, loader, FOLLOWING)) as gauge, fresh.housing([gauge]):
            return self.verify(winner), gauge.memory_bytes

    def _stays_loaded(self, winner: Candidate[Model]) -> bool:
        """Whether the search's own worker may verify and confirm it, in place of a fresh one."""
        entrant = self.entrants.get(winner)
        is_clear = winner.speed_up > _BEYOND_LUCK and entrant is not None and entrant.is_loaded
        return is_clear and self._is_repeatable

    def discard(self, candidate: Candidate[Model]) -> None:
        super().discard(candidate)
        self.files.discard(candidate)

    def finishing_seconds(self, winner: Candidate[Model]) -> float:
        """One worker runs the original, and then two run the winner."""
        sizes = 2 if batched_inputs(self._signature) and self.arena.workload.generated else 1
        entrants = [self.entrants[each] for each in (self.stock, winner)]
        old, new = (each.load_seconds + sizes * each.compile_seconds(1) for each in entrants)
        starts = 1.3 * new if self._stays_loaded(winner) else old + 2 * new
        calls = _CALLS * (entrants[0].latency_seconds + 2 * entrants[1].latency_seconds)
        imports = 0 if self._checkers else 1.3 * self._import_seconds
        regions = _REGION_SECONDS * sum(len(report.regions) for report in winner.draft.reports)
        return imports + starts + calls + regions + _RACE_SECONDS

    def gain_elsewhere(self, holder: Candidate[Model], challenger: Candidate[Model]) -> float:
        workload = self.arena.workload
        most = int(_BATCH_SECONDS / self.entrants[self.stock].latency_seconds)
        feeds = with_other_batch(self._signature, workload.feeds[0], max(most, 2))
        if feeds is None or len(workload.feeds) > 1 or self._goal.compiles_every_shape:
            return 1.0
        if _outside_branch(challenger) == _outside_branch(holder):
            return 1.0
        try:
            pair = self.entrants[holder], self.entrants[challenger]
            return self.arena.glance(*pair, feeds, 1 / (holder.elsewhere or 1)).ratio
        except WorkerDiedError:
            raise
        except RunError:
            return 1.0  # Verification tells whether the original rejects that size too.

    def memory(self) -> Memory:
        goal, program = self._goal, self._original.model.program
        wanted = replace(goal, targets=(), file_stem="", afresh=False)
        timed = self._signature.name, self.arena.workload.shapes, goal.targets[0].session
        offered = [(entry.name, entry.place.tries) for entry in catalogue()]
        graph = write_program(program).graph_def.SerializeToString(deterministic=True)
        found = Memory.of(graph, (wanted, timed, offered, conditions.device()), goal.afresh)
        self._sites.gains = found.sites
        return found

    def shape_branch(self) -> PassSpec | None:
        calls, inputs = self.arena.workload.shapes, self._signature.inputs
        options = {
            name: "+".join(",".join(map(str, shapes[name])) for shapes in calls)
            for name in calls[0]
            if types.element_count(inputs[name].shape) is None
        }
        is_due = options and not (self._goal.compiles_every_shape or self._goal.trainable_only)
        return PassSpec(BRANCH_ON_SHAPE, options) if is_due else None

    def narrowed(self, spec: PassSpec, before: Draft[Model], deadline: float) -> PassSpec | None:
        return self._sites.narrowed(spec, before.model, deadline)

    def shares(self, draft: Draft[Model]) -> Mapping[str, float]:
        program, feeds = draft.model.program, self.arena.workload.feeds[0]
        estimate = estimate_program(program, self._signature, feeds, train=self._request.train)
        total = sum(op.predicted_seconds for op in estimate.ops)
        # An op that is fused away costs nothing now, but a rewrite of it may still matter.
        shares = {g.name: g.predicted_seconds / total + 0.01 for g in estimate.by_type() if total}
        repeated = sum(op.predicted_seconds for op in estimate.ops if op.runs > 1)
        return shares | ({"While": repeated / total} if repeated else {})

    def entrant(self, arena: Arena, candidate: Candidate[Model], runtime: str = "") -> Entrant:
        """By default in the loader that runs the original, if it has a choice."""
        subject, stock = self.files.written(candidate), self.entrants[self.stock].loader
        if not candidate.target.converts and not candidate.target.session:
            loader = tensorflow_loader(subject.path, runtime or stock.runtime, stock.tags)
        else:
            loader = subject.loaders()[0]
        return arena.entrant(loader, subject.signature(self._request.signature))

    def _footprint(self, candidate: Candidate[Model], files: Path) -> Footprint:
        entrant = self.entrants[candidate]
        first = entrant.first_start.first_seconds
        return Footprint(entrant.load_seconds, first, bytes_at(files), entrant.memory_bytes)

    def _home_of_original(self) -> Target:
        """The goal's target, if the original runs there as it is."""
        target, original = self._goal.targets[0], self.drafts.original
        if target.converts or (not target.has_xla and needs_xla(original.model.program)):
            return TENSORFLOW
        is_ready = self.drafts.build(passes_of(least_plan(target))) is original
        return target if is_ready else TENSORFLOW

    def _beside(self, work: Callable[[], T], meanwhile: Callable[[], None]) -> T:
        """A worker loads and compiles on one core, which leaves another for the next candidate."""
        if self._goal.calls is not None or self._request.more_shapes:
            return work()  # Here the time of compiling is itself being measured.
        result = deadlines.started(work)
        meanwhile()
        return result.result()

    def _check(self, actual: list[Arrays]) -> None:
        if self._is_random:
            return  # Only the final verification can fix the seeds.
        for feeds, expected, found in zip(
            self.arena.workload.timed, self.expected, actual, strict=True
        ):
            judge = Judge(expected, self._yardsticks.coarse, is_ranked=self._yardsticks.is_ranked)
            for difference in judge.with_noise(found, self._under_noise(feeds)):
                is_close = not difference.tolerance and difference.error <= _TIPPED_SHARE
                if not difference.agrees and not is_close:
                    raise CheckError(f"It failed verification. Output {difference}")

    def _under_noise(self, feeds: Arrays) -> Iterator[Arrays]:
        for turn in range(noise.TURNS):
            yield self.entrants[self.stock].run(self._signature, noise.shaken_feeds(feeds, turn))


def _outside_branch(candidate: Candidate[Model]) -> tuple[Target, list[PassSpec]]:
    """What the shapes that are not timed get."""
    passes = [spec for spec in candidate.draft.passes if TIMED_ONLY not in spec.options]
    return candidate.target, [spec for spec in passes if spec.name != BRANCH_ON_SHAPE]
