"""Measures candidates on one part of the data, against outputs that are computed only once."""

from pathlib import Path

from graphopt.measure.quality.guard import Guard
from graphopt.measure.quality.parts import Part, append, read_at
from graphopt.measure.quality.tally import Quality
from graphopt.measure.timing.arena import Entrant

_FIRST_LOOK = 64
_LOOK_AGAIN = 1.5
"""Each look at the interval is another chance to be wrong, so there are few."""


class Exam:
    def __init__(self, part: Part, reference: Entrant, guard: Guard, answers: Path) -> None:
        self.part, self._reference, self._guard = part, reference, guard
        self._file, self._starts = answers, list[int]()

    def quality_of(self, entrant: Entrant, stops_early: bool = False) -> Quality:
        """With `stops_early`, only until the interval is on one side of the limit."""
        tally, look = self._guard.tally(), float(_FIRST_LOOK)
        for number, call in enumerate(self.part):
            if number == len(self._starts):
                expected = self._reference.run(self._reference.signature, call.feeds)
                self._starts.append(append(self._file, expected))
            expected = read_at(self._file, self._starts[number])
            tally.add(call, expected, entrant.run(entrant.signature, call.feeds))
            if stops_early and tally.examples >= look:
                look *= _LOOK_AGAIN
                if tally.quality().is_decided:
                    break
        return tally.quality()

    def seconds_for(self, entrant: Entrant) -> float:
        """With the reference's answers."""
        return len(self.part) * (entrant.latency_seconds + self._reference.latency_seconds)
