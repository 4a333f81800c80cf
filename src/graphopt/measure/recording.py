"""A series of calls on a freshly loaded model, which another model can then repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from graphopt.errors import RunError
from graphopt.measure.converted import opened
from graphopt.measure.pairing import SignaturePair
from graphopt.measure.samples import Sample, Sampler
from graphopt.runtimes import Arrays, Target

_SECOND_BATCH = 3


@dataclass(frozen=True)
class Call:
    pair: SignaturePair
    sample: Sample


@dataclass
class Recording:
    target: Target
    calls: list[Call] = field(default_factory=list)
    outputs: list[Arrays] = field(default_factory=list)
    skipped: list[tuple[str, RunError]] = field(default_factory=list)
    """The calls that the model refused."""

    def replay(self, target: Target, of_candidate: bool = False) -> list[Arrays]:
        with opened(target) as runner:
            return [
                runner.run(c.pair.candidate if of_candidate else c.pair.reference, c.sample.feeds)
                for c in self.calls
            ]


def record(target: Target, entries: Sequence[tuple[SignaturePair, Sampler]]) -> Recording:
    """Call the first entry twice and the others once. Only the very first call has to work."""
    recording = Recording(target)
    with opened(target) as runner:
        for pair, sampler in entries:
            # A second call shows carried state, and a second batch size a baked-in one.
            batches = [1, _SECOND_BATCH if sampler.has_free_batch else 1]
            for seed, batch in enumerate(batches[-1:] if recording.calls else batches):
                try:
                    sample, outputs = sampler.first_accepted(runner, batch, seed)
                except RunError as error:
                    if not recording.calls:
                        raise
                    what = f"The signature {pair.reference.name}" if pair.reference.name else ""
                    recording.skipped.append((f"{what or 'A call'} at batch {batch}", error))
                else:
                    recording.calls.append(Call(pair, sample))
                    recording.outputs.append(outputs)
    return recording
