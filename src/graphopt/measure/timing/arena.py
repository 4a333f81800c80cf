"""Loads models side by side, meets their first calls, and times them in turns."""

import contextlib
import os
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakSet

import numpy as np
import psutil

from graphopt.errors import RunError, first_working
from graphopt.ir import Signature
from graphopt.measure.hosts import (
    FOLLOWING,
    USUAL,
    Host,
    Loaded,
    Ran,
    WorkerHost,
    peak_memory_bytes,
)
from graphopt.measure.request import Request
from graphopt.measure.safety import check_runnable
from graphopt.measure.subject import Subject
from graphopt.measure.timing.paired import ROUNDS_FOR_INTERVAL, SpeedUp, interleave
from graphopt.measure.timing.workload import Workload, find_workload, samplers_of
from graphopt.targets.runner import Arrays, Loader, shapes_of

# Between slow models, two calls each settle the first difference, and four the second.
_OBVIOUS = (1.7, 1.12)
_SLOW_SECONDS = 0.25
# More calls of a model this slow would eat the budget, and could not overturn such a ratio.
_CRAWLING_SECONDS = 2.0
_BEYOND_DOUBT = 5
_MEMORY_SHARE = 0.25
# An open duel goes on only while its ratio or the top of its interval exceeds each pair in turn.
_WORTH_MORE_ROUNDS = ((0.98, 1.08), (1.02, 1.1), (1.03, 1.15))
_GLANCE_SECONDS = 0.5
_SECOND_LOOK_SECONDS = 2.0
_AMPLE = 1.25


class Start(NamedTuple):
    """A model's first calls on one shape."""

    first_seconds: float
    compile_seconds: float
    """What the first two take beyond steady ones: Grappler's and XLA's work."""
    steady_seconds: float
    compilations: int


class Entrant(Loaded):
    """A model in an arena. Every call may raise RunError."""

    def __init__(self, arena: "Arena", host: Host, loader: Loader, signature: Signature) -> None:
        super().__init__(host, loader, FOLLOWING)
        self.signature = signature
        self.starts: dict[object, Start] = {}
        """For each shape that it has met, in order."""
        self.latency_seconds = 0.0
        """A steady call of the workload, as last measured."""
        self._arena = arena
        arena.entrants.add(self)
        self._first_calls: dict[object, Ran] = {}

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        is_new = shapes_of(feeds) not in self._first_calls
        profiled = is_new and self._arena.counts_compilations
        ran = self.ran(self.signature, dict(feeds), self._arena.timeout(), profiled)
        self._first_calls.setdefault(shapes_of(feeds), ran._replace(outputs={}))
        return ran.outputs

    def has_met(self, feeds: Arrays) -> bool:
        return self.is_loaded and shapes_of(feeds) in self._first_calls

    def meet(self, feeds: Arrays) -> tuple[Start, Arrays]:
        """Gives the outputs of the second call, on which an XLA cluster compiles."""
        shape, timeout = shapes_of(feeds), self._arena.timeout
        if shape not in self._first_calls or not self.is_loaded:
            self.run(self.signature, feeds)
        first, second = self._first_calls[shape], self.ran(self.signature, feeds, timeout())
        steady = min(second.seconds, self.time(self.signature, [feeds], timeout()))
        # A second call that is merely a little slow is noise.
        late = second.seconds - steady if second.seconds > 2 * steady else 0
        compiling = max(first.seconds - steady, 0) + late
        start = Start(first.seconds, compiling, steady, first.compilations)
        return self.starts.setdefault(shape, start), second.outputs

    def enter(self) -> list[Arrays]:
        """Load, and meet each timed shape. Returns the outputs for each."""
        met = [self.meet(feeds) for feeds in self._arena.workload.timed]
        self.latency_seconds = statistics.fmean(start.steady_seconds for start, _ in met)
        self.measure_memory()
        return [outputs for _, outputs in met]

    def leave(self) -> None:
        if self.is_loaded:
            self.close()
            memory = psutil.virtual_memory().total
            self.host.renew_beyond(_MEMORY_SHARE * memory)

    @property
    def new_shape_seconds(self) -> float | None:
        """The compile time of each shape after the first. None if it has met no other."""
        later = [start.compile_seconds for start in self.starts.values()][1:]
        return statistics.fmean(later) if later else None

    @property
    def first_start(self) -> Start:
        return next(iter(self.starts.values()))

    def compile_seconds(self, shapes: int) -> float:
        return self.first_start.compile_seconds + (self.new_shape_seconds or 0.0) * (shapes - 1)

    def peak_memory_bytes(self) -> int:
        """Of the whole process, TensorFlow included."""
        return self.host.call(peak_memory_bytes)


class Arena(contextlib.AbstractContextManager["Arena"]):
    def __init__(self, shared: Host | None = None, workers: int = 1) -> None:
        """Without a `shared` host each model gets a worker, and that many start at once."""
        self.workload = Workload([{}])
        self.timeout: Callable[[], float | None] = lambda: None
        """The seconds after which the next call counts as hung, in place of the usual limit."""
        self.counts_compilations = False
        self.entrants: WeakSet[Entrant] = WeakSet()
        self._shared = shared
        self._hosts = [shared] if shared else [_timing_host() for _ in range(workers)]
        self._unused = list(self._hosts)
        for host in self._hosts if workers > 1 else ():
            host.call(os.getpid)  # No model is timed while another worker imports TensorFlow.

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for host in self._hosts:
            host.close()
        for entrant in list(self.entrants):
            entrant.close()

    def entrant(self, loader: Loader, signature: Signature) -> Entrant:
        return Entrant(self, self._host(), loader, signature)

    def admit(
        self, subject: Subject, request: Request, work: Callable[[Entrant], object] = Entrant.load
    ) -> Entrant:
        """In the first of the subject's loaders in which it loads, and `work` succeeds."""
        signature, host = subject.signature(request.signature), self._host()
        check_runnable(subject.model.program, signature, request.allow_side_effects)
        patience = FOLLOWING if self.entrants else USUAL

        def attempt(loader: Loader) -> Entrant:
            entrant = Entrant(self, host, loader, signature)
            entrant.patience = patience
            try:
                entrant.load(self.timeout())
                work(entrant)
            except RunError:
                entrant.close()
                raise
            return entrant

        with blaming(subject.label):
            return first_working(subject.loaders(), attempt)

    def lead(self, subject: Subject, request: Request) -> tuple[Entrant, list[Arrays]]:
        """Admit the model whose inputs all get, and enter it. Returns its outputs too."""
        signature, outputs = subject.signature(request.signature), list[Arrays]()
        samplers = samplers_of(subject.model.program, signature, request)

        def start(entrant: Entrant) -> None:
            self.workload = find_workload(entrant, signature, samplers)
            outputs[:] = entrant.enter()

        return self.admit(subject, request, start), outputs

    def race(
        self,
        entrants: Sequence[Entrant],
        seconds: float,
        rounds: int = ROUNDS_FOR_INTERVAL,
        turn_seconds: float = 0.03,
    ) -> list[list[float]]:
        """Each entrant's cost per call in each round, its share of the compile time included."""
        while unloaded := [entrant for entrant in entrants if not entrant.is_loaded]:
            unloaded[0].enter()
        fills_a_turn = all(entrant.latency_seconds > turn_seconds for entrant in entrants)
        timers = [partial(self._time, entrant) for entrant in entrants]
        timed = interleave(timers, seconds, rounds, None if fills_a_turn else turn_seconds)
        for entrant, times in zip(entrants, timed, strict=True):
            entrant.latency_seconds = statistics.median(times)
        return [[self._cost(e, t) for t in times] for e, times in zip(entrants, timed, strict=True)]

    def duel(self, holder: Entrant, challenger: Entrant, seconds: float) -> SpeedUp:
        """The challenger's speed-up. It stops early once the outcome is clear."""
        pair = (holder, challenger)
        first = SpeedUp.of(*([self._cost(each, each.latency_seconds)] for each in pair))
        is_crawling = max(each.latency_seconds for each in pair) > _CRAWLING_SECONDS
        if is_crawling and max(first.ratio, 1 / first.ratio) > _BEYOND_DOUBT:
            return first
        old, new = list[float](), list[float]()

        def go_on(seconds: float, rounds: int = 2) -> SpeedUp:
            for times, more in zip((old, new), self.race(pair, seconds, rounds), strict=True):
                times += more
            return SpeedUp.of(old, new)

        is_slow = holder.latency_seconds + challenger.latency_seconds > _SLOW_SECONDS
        for obvious in _OBVIOUS if is_slow else ():
            speed_up = go_on(0)
            if speed_up.low > obvious or speed_up.high < 1 / obvious:
                return speed_up
        if is_slow and sum(old + new) > 2 * seconds:
            return speed_up
        speed_up = go_on(seconds / 4, ROUNDS_FOR_INTERVAL - len(old))
        for likely, possible in _WORTH_MORE_ROUNDS:
            is_over = sum(old + new) > 2.5 * seconds
            if (
                is_over
                or speed_up.low >= 1.02
                or (speed_up.ratio < likely and speed_up.high < possible)
            ):
                break
            speed_up = go_on(seconds * 3 / 4)
        return speed_up

    def glance(self, old: Entrant, new: Entrant, feeds: Arrays, needed: float) -> SpeedUp:
        """A short race on a call that is not the workload's, to tell if `needed` is reached."""

        def time(entrant: Entrant, count: int) -> float:
            return entrant.time(entrant.signature, [feeds] * count, self.timeout())

        for entrant in (old, new):
            if not entrant.has_met(feeds):
                entrant.run(entrant.signature, feeds)
        once = SpeedUp.of([time(old, 1)], [time(new, 1)])
        if once.ratio > _AMPLE * needed:
            return once
        timers = [partial(time, old), partial(time, new)]
        found = SpeedUp.of(*interleave(timers, _GLANCE_SECONDS, 3, turn_seconds=None))
        if found.low < needed < found.high:
            return SpeedUp.of(*interleave(timers, _SECOND_LOOK_SECONDS, 3, turn_seconds=None))
        return found

    def _host(self) -> Host:
        if self._shared is None and not self._unused:
            self._hosts.append(_timing_host())
            return self._hosts[-1]
        return self._shared or self._unused.pop(0)

    def _time(self, entrant: Entrant, count: int) -> float:
        return entrant.time(entrant.signature, self.workload.timed * count, self.timeout())

    def _cost(self, entrant: Entrant, seconds: float) -> float:
        calls = self.workload.calls
        return seconds + (entrant.compile_seconds(len(self.workload.feeds)) / calls if calls else 0)


@contextlib.contextmanager
def blaming(label: str) -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise RunError(f"{label} cannot be timed. {error}.") from error


def _timing_host() -> Host:
    """No output is checked there, so a GPU may compute as it would when deployed."""
    return WorkerHost(allows_tf32=True)
