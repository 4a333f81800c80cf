"""Times many loaded models in turns, so that each meets every mood of the machine."""

import time
from collections.abc import Hashable
from functools import partial
from pathlib import Path

from graphopt.measure.calibration.timing import Run, turn, typical
from graphopt.measure.request import Request
from graphopt.measure.subject import Subject, model_of

# TensorFlow's executor takes about a hundred calls to learn which kernels to run inline.
_WARM_UP_CALLS, _WARM_UP_SECONDS = 130, 4.0
_TURN_SECONDS = 0.04


class Clock:
    def __init__(self) -> None:
        self._runs: dict[Hashable, Run] = {}
        self._times: dict[Hashable, list[float]] = {}

    def add(
        self,
        key: Hashable,
        path: Path,
        inputs: Path,
        train: bool = False,
        session: str | None = None,
    ) -> None:
        """Raises RunError if it does not run."""
        request = Request.of({"inputs": inputs})
        subject = Subject(path, str(path), model_of(path, request), train, session=session)
        run = partial(subject.loaders()[0].load().run, subject.signature(None), request.inputs)
        run()
        deadline = time.monotonic() + _WARM_UP_SECONDS
        for _ in range(_WARM_UP_CALLS):
            if time.monotonic() < deadline:
                run()
        self._runs[key], self._times[key] = run, []

    def run(self, seconds: float, rounds: int = 4) -> None:
        deadline = time.monotonic() + seconds
        while rounds > 0 or time.monotonic() < deadline:
            rounds -= 1
            for key, run in self._runs.items():
                self._times[key].append(turn(run, _TURN_SECONDS))

    def latencies(self, last: int = 0) -> dict[Hashable, float]:
        """Over all rounds, or over so many of the `last`."""
        return {key: typical(times[-last:]) for key, times in self._times.items()}
