"""The table's results away from the timed call: `python -m benchmarks.starts COLUMN`."""

import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np

from benchmarks import zoo
from benchmarks.table import peers
from graphopt.measure.timing.paired import SpeedUp
from graphopt.targets.runner import Arrays
from graphopt.workers.worker import Worker

_HEADINGS = "Model", "Load, s", "First call, s", "First at batch 8, s", "Speed-up at batch 8"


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
        timed, unseen = (dict(np.load(zoo.inputs(name, batch))) for batch in (1, 8))
        with Worker() as first, Worker() as second:
            second.wait()
            old = first.call(_start, load, paths[0], timed, unseen)
            new = second.call(_start, load, paths[1], timed, unseen)
            for path in paths:
                if failure := second.call(peers.enter, str(path), load, path, unseen):
                    raise click.ClickException(f"{path}: {failure}")
            gain = SpeedUp.of(*second.call(peers.race, unseen, seconds, 4).values())
        cells = [f"{before:.2f}, {after:.2f}" for before, after in zip(old, new, strict=True)]
        click.echo(f"| {name} | {' | '.join(cells)} | {gain.ratio:.2f} |")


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
