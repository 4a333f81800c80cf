"""The working tree against a commit, on the zoo: `python -m benchmarks.against COMMIT JOB`."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks import zoo
from benchmarks.table import peers
from graphopt.measure.timing.paired import SpeedUp
from graphopt.workers.worker import Worker

_MAX_SLOWDOWN, _MIN_GAIN_SHARE = 2, 0.95
_PASSES = ["-p", "simplify", "-p", "depthwise", "-p", "fold-affine"]
_REPOSITORY = Path(__file__).resolve().parents[1]
_models = click.argument("names", nargs=-1, type=click.Choice(list(zoo.ZOO)))


@dataclass(frozen=True)
class Version:
    source: Path
    results: Path

    def run(self, *arguments: object) -> float:
        """Runs the command, and returns its seconds. What it prints is kept beside the results."""
        command = [sys.executable, "-m", "graphopt", *map(str, arguments)]
        with (self.results / "log.txt").open("a") as log, tempfile.TemporaryDirectory() as cache:
            # No search may go on from an earlier one.
            environment = os.environ | {"PYTHONPATH": str(self.source), "XDG_CACHE_HOME": cache}
            start = time.perf_counter()
            subprocess.run(command, env=environment, check=True, stdout=log, stderr=log)
            return time.perf_counter() - start


@click.group()
@click.argument("commit")
@click.option("--dir", "folder", type=Path, default="build/against", help="Where files are kept.")
@click.pass_context
def main(context: click.Context, commit: str, folder: Path) -> None:
    old, new = folder.resolve() / commit, folder.resolve() / "working-tree"
    for each in (old, new):
        each.mkdir(parents=True, exist_ok=True)
    archive = old / "source.tar"
    subprocess.run(["git", "archive", "-o", archive, commit, "src"], cwd=_REPOSITORY, check=True)
    shutil.unpack_archive(archive, old, filter="data")
    context.obj = Version(old / "src", old), Version(_REPOSITORY / "src", new)


@main.command()
@_models
@click.option("--rounds", default=2)
@click.pass_obj
def verify(versions: tuple[Version, Version], names: tuple[str, ...], rounds: int) -> None:
    """Exits with 1 when `graphopt verify` takes over twice as long on a model."""
    ratios = []
    for name in names or zoo.CORE:
        model, result = zoo.ensure(name), versions[1].results / f"{name}-rewritten"
        versions[1].run("rewrite", model, *_PASSES, "-o", result, "--force", "--no-verify")
        turns = [[each.run("verify", model, result) for each in versions] for _ in range(rounds)]
        old, new = np.min(turns, axis=0)
        ratios.append(new / old)
        click.echo(f"{name:16}{old:6.1f} s, now {new:5.1f} s: {new / old:.2f}")
    raise SystemExit(int(max(ratios) > _MAX_SLOWDOWN))


@main.command()
@_models
@click.option("--budget", default=300.0, help="Seconds for each search.")
@click.option("--seconds", default=15.0, help="Seconds of timing for each model.")
@click.pass_obj
def optimize(
    versions: tuple[Version, Version], names: tuple[str, ...], budget: float, seconds: float
) -> None:
    """Exits with 1 when the mean gain falls by over 5%. Delete a result to search again."""
    shares = []
    for name in names or zoo.CORE:
        model, inputs = zoo.ensure(name), zoo.inputs(name)
        results = [each.results / name for each in versions]
        for version, result in zip(versions, results, strict=True):
            if not result.exists():
                version.run("optimize", model, "-o", result, "--inputs", inputs, "--budget", budget)
        stock, old, new = _raced([model, *results], dict(np.load(inputs)), seconds)
        before, after = map(partial(SpeedUp.of, stock), (old, new))
        shares.append(SpeedUp.of(old, new).ratio)
        click.echo(f"{name:16}{before.ratio:5.2f}x, now {after.ratio:5.2f}x: {shares[-1]:.2f}")
    click.echo(f"Geometric mean: {statistics.geometric_mean(shares):.2f}")
    raise SystemExit(int(statistics.geometric_mean(shares) < _MIN_GAIN_SHARE))


def _raced(models: list[Path], feeds: dict, seconds: float) -> list[list[float]]:
    with Worker() as worker:
        for path in models:
            if failure := worker.call(peers.enter, str(path), peers.saved_model, path, feeds):
                raise click.ClickException(f"{path}: {failure}")
        return list(worker.call(peers.race, feeds, seconds, 5).values())


if __name__ == "__main__":
    main()
