"""Verifies a search's winner and confirms its gain, or falls back on the next best."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

from graphopt.errors import CheckError, RunError
from graphopt.measure.timing.paired import WORTHWHILE, SpeedUp
from graphopt.measure.verification.results import Verification
from graphopt.pipelines.plans import without
from graphopt.search.drafts import FailedPassError, M
from graphopt.search.evaluator import Candidate, Evaluator
from graphopt.search.judging import eligible
from graphopt.search.outcome import Goal, Trial
from graphopt.search.schedule import Schedule

_MAX_REPAIRS = 2


@dataclass(frozen=True)
class Finding(Generic[M]):
    winner: Candidate[M]
    verification: Verification
    speed_up: SpeedUp
    """Over the original, in the confirming run."""


def finish(
    evaluator: Evaluator[M],
    finalists: list[Candidate[M]],
    goal: Goal,
    schedule: Schedule,
    record: Callable[[Trial], None],
) -> Finding[M] | None:
    """None when nothing works, and the original is of no target of the goal."""
    may_keep_original = evaluator.stock.target in goal.targets
    least = WORTHWHILE if may_keep_original else 0
    left = [c for c in eligible(finalists, goal) if c.speed_up > least]
    left.sort(key=lambda candidate: candidate.speed_up)
    repairs = 0
    while left:
        candidate = left.pop()
        draft, target = candidate.draft, candidate.target
        passes = " ".join(draft.key) or "no rewrites"
        try:
            verification, speed_up = evaluator.confirm(candidate, schedule.confirm_seconds())
        except (CheckError, RunError) as error:
            # Each step of the search for the pass to blame costs a whole verification.
            may_repair = isinstance(error, CheckError) and repairs < _MAX_REPAIRS
            culprit = evaluator.culprit(candidate, None, evaluator.verify) if may_repair else None
            repairs += may_repair
            record(Trial(str(culprit or passes), "dropped", target.name, reason=str(error)))
            if culprit is not None:
                left = [c for c in left if c.target is not target or culprit not in c.draft.passes]
                with contextlib.suppress(FailedPassError):
                    rest = evaluator.candidate(without(candidate.plan, culprit, {}), target)
                    left += [rest] if rest.draft.passes or target.converts else []
            continue
        is_repaired = candidate not in finalists
        is_real = not may_keep_original or not speed_up.within_noise
        is_belied = speed_up.high < 1 and bool(left)
        rival = left[-1].speed_up if left and (is_repaired or is_belied) else least
        if is_real and speed_up.ratio > rival:
            return Finding(candidate, verification, speed_up)
        reason = "a second run did not confirm the gain"
        record(Trial(passes, "rejected", target.name, speed_up, None, reason))
        if not is_repaired and not is_belied:
            break  # The others were slower than this one.
    stock = evaluator.stock
    return Finding(stock, *evaluator.confirm(stock, 0)) if may_keep_original else None
