"""Finds few layers to leave in float, though each measurement costs a whole quantised file."""

from collections.abc import Callable, Sequence

Group = tuple[str, ...]

_WORTH_A_CHECK = 0.5
"""The share of the error at the last check that may be left at the next."""


class Ranking:
    """Runs of neighbouring layers, each with the squared error of quantising it alone.

    Such errors roughly add up. So a run's bounds that of each layer in it, and only the worst
    runs need to be halved.
    """

    def __init__(self, layers: Sequence[str], error_of: Callable[[Group], float]) -> None:
        self._error_of = error_of
        self.errors = {tuple(layers): error_of(tuple(layers))}

    @property
    def total(self) -> float:
        return sum(self.errors.values())

    def take_worst(self, may_measure: Callable[[], bool]) -> Group:
        """One layer, or where time is short, the run with the most error for each layer."""
        errors = self.errors
        while len(worst := max(errors, key=errors.__getitem__)) > 1:
            if not may_measure():
                worst = max(errors, key=lambda run: errors[run] / len(run))
                break
            whole, middle = errors.pop(worst), len(worst) // 2
            errors[worst[:middle]] = first = self._error_of(worst[:middle])
            # What is left beside a dominant half would drown in that half's noise.
            errors[worst[middle:]] = (
                whole - first if first < whole / 2 else self._error_of(worst[middle:])
            )
        del errors[worst]
        return worst


def put_back(
    ranking: Ranking,
    suffices: Callable[[Group], bool],
    may_measure: Callable[[], bool],
    may_check: Callable[[], bool],
) -> bool:
    """Asks whether ever more of the worst layers suffice, and then fewer. False if time ran out."""
    kept: Group = ()
    too_few, checked = 0, ranking.total
    while ranking.errors:
        if not may_check():
            return False
        kept += ranking.take_worst(may_measure)
        if ranking.errors and ranking.total <= _WORTH_A_CHECK * checked:
            if suffices(kept):
                break
            too_few, checked = len(kept), ranking.total
    enough = len(kept)
    while enough - too_few > 1:
        if not may_check():
            return False
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if suffices(kept[:middle]) else (middle, enough)
    return True
