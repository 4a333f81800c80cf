"""Finds the passes that make a live call fastest, among the trainable ones that `optimize` tries.

It measures in the caller's process, which may hold the only device that fits the model.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphopt.analysis import calls, op_kinds
from graphopt.errors import GraphoptError
from graphopt.live.trace import Trace
from graphopt.live.trial import Trial, check_trial
from graphopt.measure.timing.paired import SpeedUp, interleave
from graphopt.measure.verification.results import Verification
from graphopt.pipelines.catalogue import BoundPass, resolve
from graphopt.rewriting.options import PassSpec
from graphopt.search.decisions import DECISIONS, Option, Plan, passes_of
from graphopt.search.outcome import TENSORFLOW

_SECONDS_PER_RACE = 1.0
_ROUNDS = 6


@dataclass(frozen=True)
class Attempt:
    passes: list[str]
    speed_up: SpeedUp | None
    """Over the best before it. None when it was not timed."""
    outcome: str


@dataclass
class Found:
    plan: Plan
    steps: list[BoundPass]
    trial: Trial
    verification: Verification
    speed_up: SpeedUp | None = None
    attempts: list[Attempt] = field(default_factory=list)


def search(
    trace: Trace, arguments: Sequence[Any], train: bool, budget: float, tolerance: float | None
) -> Found:
    """Each change starts from the best so far. Only the first may start after `budget` seconds."""
    deadline = time.monotonic() + budget
    stock = Trial(trace, arguments, train)
    best = Found({}, [], stock, check_trial(stock, stock, tolerance))
    attempts: list[Attempt] = []
    seen: set[tuple[str, ...]] = {()}
    for change in _changes():
        if attempts and time.monotonic() > deadline:
            break
        plan = {**best.plan, **change}
        steps = resolve(passes_of(plan))
        if steps == best.steps:
            continue
        try:
            rewritten = trace.rewritten(steps)
        except GraphoptError as error:
            attempts.append(Attempt([str(step.spec) for step in steps], None, str(error)))
            continue
        names = tuple(
            str(step.spec)
            for step, report in zip(steps, rewritten.reports, strict=True)
            if report.applied_sites
        )
        if names in seen or (train and _compiled_loops(rewritten) > _compiled_loops(trace)):
            continue
        seen.add(names)
        trial = Trial(rewritten, arguments, train)
        verification = check_trial(stock, trial, tolerance)
        speed_up = _race(best.trial, trial) if verification.ok else None
        if speed_up is None:
            attempts.append(Attempt(list(names), None, verification.failures[0]))
        elif speed_up.ratio > 1 and not speed_up.within_noise:
            attempts.append(Attempt(list(names), speed_up, "kept"))
            best = Found(plan, steps, trial, verification)
        else:
            attempts.append(Attempt(list(names), speed_up, "no faster"))
    # The races that chose the winner flatter it, so a fresh one gives the figure.
    best.speed_up = _race(stock, best.trial) if best.steps else SpeedUp(1.0, 1.0, 1.0)
    best.attempts = attempts
    return best


def _changes() -> Iterator[Plan]:
    """The likeliest gain alone, what wins on most models together, then each other option."""
    allowed: dict[str, list[Option]] = {
        decision.name: [o for o in decision.options if o.is_allowed(True, False) and not o.by_site]
        for decision in DECISIONS
        if TENSORFLOW in decision.targets
    }
    usual = {name: options[0].choice for name, options in allowed.items() if options}
    singles = [(name, option) for name, options in allowed.items() for option in options]
    singles.sort(key=lambda single: -single[1].gain)
    tidying = next(name for name, choice in usual.items() if "simplify" in {s.name for s in choice})
    yield {tidying: (PassSpec("depthwise", {}),)}
    yield usual
    # Most passes find their patterns only in a tidied graph.
    yield from ({tidying: usual[tidying], name: option.choice} for name, option in singles)


def _compiled_loops(trace: Trace) -> int:
    """Their gradients need lists that cannot leave XLA, and fail under some tapes only."""
    program = trace.program
    compiled = [f for f in program.functions.values() if calls.header_flag(f, calls.MUST_COMPILE)]
    return sum(len(f.find(*op_kinds.LOOPS)) for f in calls.CallGraph(program).below(compiled))


def _race(first: Trial, second: Trial) -> SpeedUp:
    return SpeedUp.of(*interleave([first.time, second.time], _SECONDS_PER_RACE, _ROUNDS))
