"""The original model as a witness: what it does in another lane, and under noise."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from graphopt.measure.safety import keeps_state
from graphopt.measure.subject import Subject, stored
from graphopt.measure.verification import noise
from graphopt.measure.verification.randomness import random_source
from graphopt.measure.verification.recording import Lane, Outcome, RecordedCall, Recording, replay
from graphopt.targets.runner import Arrays, Runner

_WEIGHT_TURNS = 2


class Original:
    """Each question is put to the model only when a difference raises it."""

    def __init__(self, subject: Subject, recording: Recording, runner: Runner) -> None:
        """`runner` made the recording."""
        self._subject, self._recording, self._runner = subject, recording, runner
        self._program = next(
            (p for p in subject.model.programs if p.tags == recording.lane.loader.tags),
            subject.model.program,
        )
        signatures = {call.pair.reference.name: call.pair.reference for call in recording.calls}
        self.keeps_state = any(keeps_state(self._program, each) for each in signatures.values())
        self._replay_in = cache(lambda lane: replay(lane, recording.calls))
        self._with_feeds = cache(self._run_with_shaken_feeds)
        self._replay_with_feeds = cache(self._replayed_with_shaken_feeds)
        self._replay_with_weights = cache(self._replayed_with_shaken_weights)
        if self.keeps_state:
            self._record_again()

    def in_lane(self, lane: Lane, call: RecordedCall) -> Outcome:
        """Loaders and settings differ in what they take, and in how they round."""
        if lane == self._recording.lane:
            return call.outcome
        outcomes = self._replay_in(lane)
        return outcomes.get(call, next(reversed(outcomes.values())))

    def under_noise(self, call: RecordedCall, thorough: bool) -> Iterator[Arrays]:
        """The cheapest first. `thorough` adds noise in the weights, which needs a new load."""
        if random_source(self._program, call.pair.reference) and not self._is_repeatable(call):
            return
        runs: list[Callable[[], Outcome | None]] = []
        if not _are_equal(noise.shaken_feeds(call.feeds, 0), call.feeds):
            runs += [partial(self._with_feeds, call, turn) for turn in range(noise.TURNS)]
        if thorough and self._subject.target is None:
            runs += [partial(self._with_weights, call, turn) for turn in range(_WEIGHT_TURNS)]
        yield from (outcome for run in runs if isinstance(outcome := run(), dict))

    def _record_again(self) -> None:
        """The calls that were tried and left out have changed the state too. So may those
        that fail halfway, which therefore come last."""
        calls = self._recording.calls
        calls.sort(key=lambda call: call.is_rejected)
        for call, outcome in replay(self._recording.lane, calls).items():
            if isinstance(outcome, dict) and isinstance(call.outcome, dict):
                call.outcome = {name: outcome[name] for name in call.outcome}

    def _is_repeatable(self, call: RecordedCall) -> bool:
        again = self._replay_in(self._recording.lane).get(call)
        first = call.outcome
        return isinstance(again, dict) and isinstance(first, dict) and _are_equal(first, again)

    def _run_with_shaken_feeds(self, call: RecordedCall, turn: int) -> Outcome | None:
        if self.keeps_state:
            return self._replay_with_feeds(turn).get(call)
        return call.attempt(self._runner, noise.shaken_feeds(call.feeds, turn))

    def _replayed_with_shaken_feeds(self, turn: int) -> dict[RecordedCall, Outcome]:
        shaken = partial(noise.shaken_feeds, turn=turn)
        return replay(self._recording.lane, self._accepted, altered=shaken)

    def _with_weights(self, call: RecordedCall, turn: int) -> Outcome | None:
        return self._replay_with_weights(turn).get(call)

    def _replayed_with_shaken_weights(self, turn: int) -> dict[RecordedCall, Outcome]:
        host, loader = self._recording.lane
        with stored(noise.shaken_model(self._subject.model, turn)) as copy:
            lane = Lane(host, dataclasses.replace(loader, path=copy.path))
            return replay(lane, self._accepted)

    @property
    def _accepted(self) -> list[RecordedCall]:
        return [call for call in self._recording.calls if not call.is_rejected]


def _are_equal(first: Arrays, second: Arrays) -> bool:
    return all(
        np.array_equal(array, second[name], equal_nan=array.dtype.kind == "f")
        for name, array in first.items()
    )
