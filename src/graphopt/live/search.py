"""Finds the passes that make a live call fastest.

It measures in the caller's process, which may hold the only device that fits the model.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from graphopt.analysis import op_kinds
from graphopt.live.trace import Trace
from graphopt.live.trial import Trial, check_trial
from graphopt.measure.paired import SpeedUp, interleave
from graphopt.measure.verification import Verification
from graphopt.tune.applying import Step, resolve

_COMPILE_ALL = ["simplify", "jit-cluster"]
# Each stage starts from the best so far. Its alternatives exclude each other.
_STAGES: list[list[list[str]]] = [
    [["depthwise"]],
    [["simplify"]],
    [["simplify", "jit-cluster:ops=elementwise"], _COMPILE_ALL],
]
_SECONDS_PER_COMPARISON = 1.0
_ROUNDS = 6


@dataclass(frozen=True)
class Attempt:
    passes: list[str]
    speed_up: SpeedUp | None
    """Over the best before it. None when it was not timed."""
    outcome: str


@dataclass
class Found:
    steps: list[Step]
    trial: Trial
    verification: Verification
    speed_up: SpeedUp | None = None
    attempts: list[Attempt] = field(default_factory=list)


def search(
    trace: Trace, arguments: Sequence[Any], train: bool, budget: float, tolerance: float | None
) -> Found:
    """No attempt starts after `budget` seconds, except the first."""
    deadline = time.monotonic() + budget
    stock = Trial(trace, arguments, train)
    best = Found([], stock, check_trial(stock, stock, tolerance))
    attempts: list[Attempt] = []
    for stage in _STAGES:
        start = best
        for passes in stage:
            if attempts and time.monotonic() > deadline:
                attempts.append(Attempt(passes, None, "the budget was spent"))
                continue
            if train and passes == _COMPILE_ALL and _has_loops(trace):
                attempts.append(Attempt(passes, None, "a compiled loop has no gradient"))
                continue
            steps = [step for step in resolve(passes) if step not in start.steps]
            rewritten = start.trial.trace.rewritten(steps)
            if not rewritten.reports[-1].applied_sites:
                continue
            trial = Trial(rewritten, arguments, train)
            verification = check_trial(stock, trial, tolerance)
            if not verification.ok:
                attempts.append(Attempt(passes, None, verification.failures[0]))
                continue
            speed_up = _race(best.trial, trial)
            attempts.append(Attempt(passes, speed_up, "kept" if _wins(speed_up) else "no faster"))
            if _wins(speed_up):
                best = Found([*start.steps, *steps], trial, verification)
    # The races that chose the winner flatter it, so a fresh one gives the figure.
    best.speed_up = _race(stock, best.trial) if best.steps else SpeedUp(1.0, 1.0, 1.0)
    best.attempts = attempts
    return best


def _has_loops(trace: Trace) -> bool:
    return any(graph.find(*op_kinds.LOOPS) for graph in trace.program.graphs)


def _race(first: Trial, second: Trial) -> SpeedUp:
    second.time(1)  # An XLA cluster compiles on its second call.
    return SpeedUp.of(*interleave([first.time, second.time], _SECONDS_PER_COMPARISON, _ROUNDS))


def _wins(speed_up: SpeedUp) -> bool:
    return speed_up.ratio > 1 and not speed_up.within_noise
