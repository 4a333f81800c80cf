"""Measures each contestant on the unseen examples. These run in a worker."""

from pathlib import Path

from benchmarks.int8 import stock
from benchmarks.int8.cases import Case
from benchmarks.table import peers
from graphopt.errors import summarise
from graphopt.measure.quality.examples import Call
from graphopt.measure.quality.metrics import metric_named
from graphopt.measure.quality.tally import Quality, Tally
from graphopt.targets.runner import Arrays

_expected: list[Arrays] = []


def answer(model: Path, unseen: Path) -> None:
    _expected[:] = map(peers.saved_model(model), stock.calls(unseen))


def enter(name: str, path: Path, case: Case, unseen: Path) -> Quality | str:
    """A contestant that is clearly over the limit is not measured further."""
    if not path.exists():
        return "does not convert"
    tally = Tally(metric_named(case.metric), case.limit)
    try:
        run = peers.by_extension(path)
        for feeds, expected in zip(stock.calls(unseen), _expected, strict=True):
            tally.add(Call(feeds, feeds, None, 1, 1), expected, run(feeds))
            if tally.examples % 100 == 0 and tally.quality().low > 2 * case.limit:
                break
    except Exception as error:
        return f"does not run: {summarise(error)[:80]}"
    peers.admit(name, run)
    return tally.quality()
