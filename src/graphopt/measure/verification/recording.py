"""A series of calls on a freshly loaded model, which another model can then repeat."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from graphopt.errors import HungError, RunError, WorkerDiedError
from graphopt.measure.hosts import FOLLOWING, Host
from graphopt.measure.samples import Sample, Sampler
from graphopt.measure.verification.compare import is_float
from graphopt.measure.verification.pairing import SignaturePair
from graphopt.measure.verification.probes import SIZE_KINDS, Kind, Prober
from graphopt.targets.runner import Arrays, Loader, Runner

Outcome: TypeAlias = Arrays | RunError

_MAX_NAMED = 3
_MAX_HANGS = 2


class Lane(NamedTuple):
    """A model in one loader, under one setting of oneDNN."""

    host: Host
    loader: Loader


@dataclass(frozen=True)
class Entry:
    """A signature to call."""

    pair: SignaturePair
    sampler: Sampler
    prober: Callable[[Sample], Prober] | None
    """None when only the user's own call is made."""
    flags: Sequence[str] = ()
    """Boolean inputs to try both ways. One that the feeds leave out has its default here."""
    defaults: Arrays = field(default_factory=dict)


@dataclass(eq=False)
class RecordedCall:
    pair: SignaturePair
    feeds: Arrays
    generated: bool
    kind: Kind
    outcome: Outcome
    """The original's."""
    usual: Arrays
    """The original's outputs on the first call of the signature."""

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.feeds.items()}

    @property
    def is_rejected(self) -> bool:
        return isinstance(self.outcome, RunError)

    def attempt(self, runner: Runner, feeds: Arrays, of_candidate: bool = False) -> Outcome:
        """The same entry point, on these feeds."""
        try:
            return runner.run(self.pair.candidate if of_candidate else self.pair.reference, feeds)
        except RunError as error:
            return error


@dataclass
class Recording:
    lane: Lane
    calls: list[RecordedCall] = field(default_factory=list)
    skipped: list[tuple[str, RunError]] = field(default_factory=list)
    """The signatures that the model refused."""
    unchecked: list[str] = field(default_factory=list)


def record(lane: Lane, runner: Runner, entries: Sequence[Entry]) -> Recording:
    """Only the very first call has to work."""
    recording = Recording(lane)
    for entry in entries:
        pair = entry.pair
        try:
            sample, outputs = entry.sampler.first_accepted(runner)
        except RunError as error:
            if not recording.calls:
                raise
            recording.skipped.append((f"The signature {pair.reference.name}", error))
        else:
            own = RecordedCall(pair, sample.feeds, bool(sample.assumed), Kind.OWN, outputs, outputs)
            recording.calls.append(own)
            _probe(recording, runner, entry, sample, own)
    return recording


def _probe(
    recording: Recording, runner: Runner, entry: Entry, sample: Sample, own: RecordedCall
) -> None:
    tried: dict[Kind, bool] = {}
    hangs: list[tuple[Kind, HungError]] = []

    def accepts(kind: Kind, feeds: Arrays) -> bool:
        outcome = hangs[-1][1] if len(hangs) >= _MAX_HANGS else own.attempt(runner, feeds)
        if isinstance(outcome, HungError):
            hangs.append((kind, outcome))
            return False
        if isinstance(outcome, RunError):
            is_answer = False
            is_kept = kind in SIZE_KINDS and not isinstance(outcome, WorkerDiedError)
        else:
            outcome = answered(outcome, own.usual)
            is_kept, is_answer = bool(outcome), len(outcome) == len(own.usual)
        if is_kept:
            call = dataclasses.replace(own, feeds=feeds, kind=kind, outcome=outcome)
            recording.calls.append(call)
        tried[kind] = tried.get(kind, False) or is_answer
        return is_answer

    unchanged = entry.prober(sample).probe(accepts) if entry.prober else []
    resized = [c for c in recording.calls if c.pair is own.pair and c.kind is Kind.SIZES]
    for call in [own, *[call for call in resized if not call.is_rejected][:1]]:
        for name in entry.flags:
            flipped = np.asarray(~(entry.defaults | call.feeds)[name])
            accepts(Kind.FLAG, call.feeds | {name: flipped})
    if own is recording.calls[0] and not any(tried.values()):
        accepts(Kind.OWN, own.feeds)  # A second call shows carried state.
    place = f" of {own.pair.reference.name}" if own is not recording.calls[0] else ""
    axes = [f"axis {axis.position} of {axis.input}" for axis in unchanged]
    if len(axes) > _MAX_NAMED:
        axes[_MAX_NAMED:] = [f"{len(axes) - _MAX_NAMED} more"]
    gaps = [f"other sizes of {' and '.join(axes)}"] if axes else []
    gaps += [
        kind.value
        for kind, worked in tried.items()
        if not worked and kind not in (Kind.OWN, *SIZE_KINDS, Kind.VARIED)
    ]
    if gaps:
        recording.unchecked.append(f"{', '.join(gaps)}{place}, where the original has no answer")
    if late := ", ".join(dict.fromkeys(kind.value for kind, _ in hangs if kind.value)):
        recording.unchecked.append(f"{late}{place}, where the original runs beyond its --timeout")


def answered(outputs: Arrays, usual: Arrays) -> Arrays:
    """The outputs that prove something. Kernels treat empty tensors and overflow each in their
    own way, and a NaN spreads to outputs that cannot show it."""

    def has_new(test: Callable[[np.ndarray], np.ndarray], name: str) -> bool:
        found, own = outputs[name], usual[name]
        return is_float(own) and not test(own).any() and bool(test(found).any())

    is_empty = not any(a.size for a in outputs.values()) and any(a.size for a in usual.values())
    if is_empty or any(has_new(np.isnan, name) for name in outputs):
        return {}
    return {name: array for name, array in outputs.items() if not has_new(np.isinf, name)}


def replay(
    lane: Lane,
    calls: Sequence[RecordedCall],
    of_candidate: bool = False,
    altered: Callable[[Arrays], Arrays] = dict,
) -> dict[RecordedCall, Outcome]:
    """From a fresh load. It stops early where the model is plainly broken."""
    try:
        with lane.host.opened(lane.loader, FOLLOWING) as runner:
            return dict(_outcomes(runner, calls, of_candidate, altered))
    except RunError as error:
        return {calls[0]: error}


def _outcomes(
    runner: Runner,
    calls: Iterable[RecordedCall],
    of_candidate: bool,
    altered: Callable[[Arrays], Arrays],
) -> Iterator[tuple[RecordedCall, Outcome]]:
    for index, call in enumerate(calls):
        outcome = call.attempt(runner, altered(call.feeds), of_candidate)
        yield call, outcome
        is_fatal = isinstance(outcome, WorkerDiedError if index else RunError)
        if is_fatal and not call.is_rejected:
            return
