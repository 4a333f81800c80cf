"""Runs a search, then verifies its winner and confirms the gain in a fresh process."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from graphopt.errors import CheckError, RunError
from graphopt.measure import hosts
from graphopt.measure.request import Request
from graphopt.measure.safety import check_runnable
from graphopt.measure.subject import Subject, stored
from graphopt.measure.timing.paired import SpeedUp
from graphopt.measure.verification.evidence import verify_rewrite
from graphopt.measure.verification.results import Verification
from graphopt.search.arena import Arena, Entrant
from graphopt.search.candidates import Candidate
from graphopt.search.outcome import TENSORFLOW, Goal, Trial
from graphopt.search.schedule import Schedule
from graphopt.search.search import Search

# Below this, two processes that run the same model can differ as much.
_WORTHWHILE = 1.03


@dataclass(frozen=True)
class Finding:
    winner: Candidate
    verification: Verification
    speed_up: SpeedUp
    """Over the original, in the confirming run."""
    search: Search


@contextlib.contextmanager
def find_fastest(
    original: Subject, request: Request, goal: Goal, schedule: Schedule, arena: Arena
) -> Iterator[Finding]:
    """The winner's files last as long as the block."""
    program = original.model.program
    check_runnable(program, original.signature(request.signature), request.allow_side_effects)
    search = Search(original, request, goal, arena, schedule)
    with contextlib.closing(search.workshop):
        search.run()
        arena.close()
        hosts.warm_up()
        yield _finish(search, request, goal, schedule)


def _finish(search: Search, request: Request, goal: Goal, schedule: Schedule) -> Finding:
    may_keep_original = TENSORFLOW in goal.targets
    least = _WORTHWHILE if may_keep_original else 0
    finalists = [c for c in search.finalists if c.target in goal.targets and c.speed_up > least]
    finalists.sort(key=lambda candidate: candidate.speed_up)
    while finalists:
        candidate = finalists.pop()
        passes = " ".join(candidate.variant.key) or "no rewrites"
        try:
            finding = _confirmed(search, candidate, request, goal, schedule)
        except (CheckError, RunError) as error:
            search.record(Trial(passes, "dropped", candidate.target, reason=str(error)))
            if not may_keep_original and not finalists:
                finalists += _pinned(search, candidate, error)
            continue
        if finding.speed_up.ratio > least:
            return finding
        reason = "a fresh run did not confirm the gain"
        search.record(Trial(passes, "rejected", candidate.target, finding.speed_up, None, reason))
        break
    if not may_keep_original:
        reasons = [trial.reason for trial in search.trials if trial.verdict == "dropped"]
        raise CheckError(
            f"No candidate for {goal.targets[0]} works. {reasons[0] if reasons else ''}"
        )
    request.progress("Verifying the copy")
    with stored(search.stock.variant.model, request.train) as copy:
        verification = verify_rewrite(search.stock.subject, copy, [], request, goal.tolerance)
    return Finding(search.stock, verification, SpeedUp(1.0, 1.0, 1.0), search)


def _pinned(search: Search, failed: Candidate, error: Exception) -> list[Candidate]:
    if search.workshop.pin(failed.target, error):
        with contextlib.suppress(CheckError):  # The first failure is the one to report.
            return [search.workshop.write(failed.variant, failed.target, None)]
    return []


def _confirmed(
    search: Search, winner: Candidate, request: Request, goal: Goal, schedule: Schedule
) -> Finding:
    stock = search.stock
    entrants = [stock.entrant, winner.entrant]
    with ThreadPoolExecutor(1) as pool, contextlib.closing(Arena()) as fresh:
        # Loading and compiling use one core, so they overlap well with the verification.
        fresh.workload = search.workload
        loading = pool.submit(_enter_all, fresh, entrants)
        verification = verify_rewrite(
            stock.subject, winner.subject, winner.reports, request, goal.tolerance
        )
        request.progress("Confirming the gain in a fresh process")
        loading.result()
        speed_up = SpeedUp.of(*fresh.race(entrants, schedule.confirm_seconds()))
    return Finding(winner, verification, speed_up, search)


def _enter_all(arena: Arena, entrants: list[Entrant]) -> None:
    for entrant in entrants:
        arena.enter(entrant)
