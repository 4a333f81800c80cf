"""Decides whether the outputs of one call agree."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

from graphopt.measure.verification import noise
from graphopt.measure.verification.compare import Difference, Yardstick
from graphopt.measure.verification.gradients import compare_results
from graphopt.measure.verification.order import reordered
from graphopt.targets.runner import Arrays

# Far from the user's inputs, a model may be badly conditioned without anybody minding.
_GENEROUS_MARGIN = 8


@dataclasses.dataclass(frozen=True)
class Judge:
    expected: Arrays
    yardstick: Callable[[str], Yardstick]
    """For the output of that name."""
    is_generous: bool = False
    is_ranked: Callable[[str], bool] = lambda _: False
    """Whether the output's rows come from sorting, which leaves the order of ties open."""

    def __call__(self, actual: Arrays, noisy: Sequence[Arrays] = ()) -> list[Difference]:
        """`noisy` are the original's outputs under rounding-sized noise."""
        found = self._compared(actual, noisy)
        wrong = next((each for each in found if not each.agrees), None)
        for rows in (
            reordered(self.expected, actual, wrong.name)
            if wrong and self.is_ranked(wrong.name)
            else ()
        ):
            again = self._compared(rows.outputs, noisy)
            if all(each.agrees for each in again):
                pairs = zip(found, again, strict=True)
                return [_in_other_order(old, new, rows.within_ties) for old, new in pairs]
        return found

    def with_noise(self, actual: Arrays, runs: Iterable[Arrays]) -> list[Difference]:
        """Takes only as many of the noisy `runs` as it needs."""
        found, noisy, remaining = self(actual), list[Arrays](), iter(runs)
        while self.is_in_doubt(actual, found) and (outputs := next(remaining, None)) is not None:
            noisy.append(outputs)
            found = self(actual, noisy)
        return found

    def is_in_doubt(self, actual: Arrays, found: list[Difference]) -> bool:
        """Whether outputs differ, and noise may yet explain them all."""
        wrong = [each for each in found if not each.agrees]
        return bool(wrong) and not any(self._is_hopeless(actual, each) for each in wrong)

    def _compared(self, actual: Arrays, noisy: Sequence[Arrays]) -> list[Difference]:
        margin = {"margin": _GENEROUS_MARGIN} if self.is_generous else {}
        return [
            found
            if found.agrees or not noisy or self._is_hopeless(actual, found)
            else noise.against_noise(
                found,
                self.expected[found.name],
                actual[found.name],
                [outputs[found.name] for outputs in noisy],
                self.yardstick(found.name),
                **margin,
            )
            for found in compare_results(self.expected, actual, self.yardstick)
        ]

    def _is_hopeless(self, actual: Arrays, found: Difference) -> bool:
        if found.name not in actual or self.is_generous:
            return found.error == float("inf")
        return noise.is_beyond_noise(self.expected[found.name], actual[found.name], found)


def _in_other_order(old: Difference, new: Difference, within_ties: bool) -> Difference:
    if old.agrees:
        return old
    if within_ties:
        return dataclasses.replace(new, detail="lists rows of equal score in another order")
    return dataclasses.replace(old, detail="has the right rows, and only their order differs")
