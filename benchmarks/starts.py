"""The table's results away from the timed call: `python -m benchmarks.starts COLUMN`."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import click
import numpy as np

import graphopt
from benchmarks import zoo
from benchmarks.table import peers
from graphopt.errors import RunError
from graphopt.measure.timing.paired import SpeedUp
from graphopt.targets.runner import Arrays
from graphopt.workers.worker import Worker

_HEADINGS = "Model", "Load, s", "First call, s", "First at batch 8, s", "Speed-up there"
_HEADINGS += "First at another length, s", "Speed-up there"


@click.command()
@click.argument("column", type=click.Choice(["serving", "tensorflow"]))
@click.argument("names", nargs=-1, type=click.Choice(list(zoo.ZOO)))
@click.option("--dir", "folder", type=Path, default="build/table", help="The table's files.")
@click.option("--seconds", default=8.0, help="Seconds of timing for each model.")
def main(column: str, names: tuple[str, ...], folder: Path, seconds: float) -> None:
    """Each time is the original's and then the result's, each from a fresh process."""
    load = peers.in_session if column == "serving" else peers.saved_model
    click.echo(f"| {' | '.join(_HEADINGS)} |\n| --- |{' ---: |' * (len(_HEADINGS) - 1)}")
    for name in names or zoo.ZOO:
        paths = zoo.ensure(name), folder / f"{name}-{column}"
        timed, batched = (dict(np.load(zoo.inputs(name, batch))) for batch in (1, 8))
        unseen = [batched, *_shorter(paths[0], timed)]
        with Worker() as first, Worker() as second:
            second.wait()
            old = first.call(_start, load, paths[0], timed, *unseen)
            new = second.call(_start, load, paths[1], timed, *unseen)
            gains = second.call(_gains, load, paths, unseen, seconds)
        cells = [f"{before:.2f}, {after:.2f}" for before, after in zip(old, new, strict=True)]
        cells[2:] = [f"{start} | {gain:.2f}" for start, gain in zip(cells[2:], gains, strict=True)]
        click.echo(f"| {name} | {' | '.join(cells)} |{' | |' * (2 - len(unseen))}")


def _shorter(model: Path, feeds: Arrays) -> list[Arrays]:
    """The call with each free length cut to three quarters, if the model has one."""
    inputs = graphopt.load(model).program.signatures["serving_default"].inputs
    free = [name for name, ref in inputs.items() if (ref.shape or ())[1:2] == (None,)]
    cut = {name: feeds[name][:, : feeds[name].shape[1] * 3 // 4] for name in free}
    return [feeds | cut] if cut else []


def _gains(
    load: Callable[[Path], peers.Run], paths: Sequence[Path], calls: list[Arrays], seconds: float
) -> list[float]:
    for path in paths:
        if failure := peers.enter(str(path), load, path, calls[0]):
            raise RunError(f"{path}: {failure}")
    return [SpeedUp.of(*peers.race(feeds, seconds, 4).values()).ratio for feeds in calls]


def _start(load: Callable[[Path], peers.Run], path: Path, *calls: Arrays) -> list[float]:
    times = [time.perf_counter()]
    run = load(path)
    times.append(time.perf_counter())
    for feeds in calls:
        run(feeds)
        times.append(time.perf_counter())
    return np.diff(times).tolist()


if __name__ == "__main__":
    from benchmarks import starts  # A worker cannot find a function of __main__.

    starts.main()
