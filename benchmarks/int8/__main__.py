"""`python -m benchmarks.int8 [MODEL ...]`. Delete a file under --dir to make it again."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import click

from benchmarks import zoo
from benchmarks.int8 import judging, stock
from benchmarks.int8.cases import CASES, Case, write_data
from benchmarks.table import peers
from graphopt.errors import RunError
from graphopt.measure.timing.paired import SpeedUp
from graphopt.workers.worker import Worker

_QUANTISER_SECONDS = 600


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--dir", "root", type=Path, default="build/int8", help="Where files are kept.")
@click.option("--seconds", default=8.0, help="Seconds of timing for each model.")
@click.option("--peers/--no-peers", "with_peers", default=True, help="The stock quantisers too.")
def main(names: tuple[str, ...], root: Path, seconds: float, with_peers: bool) -> None:
    gains = []
    for name in names or CASES:
        model, case, folder = zoo.ensure(name), CASES[name], root.resolve() / name
        if not (folder / "inputs.npz").exists():
            folder.mkdir(parents=True, exist_ok=True)
            with Worker() as worker:
                worker.call(write_data, name, folder)
        guard = ["--data", folder / "data.npz", "--metric", case.metric, "--max-drop", case.limit]
        files = {
            "float": _optimized(model, folder / "float", "--target", "fastest"),
            "graphopt": _optimized(model, folder / "lossy", "--allow", "approximate", *guard),
        }
        for file in stock.QUANTISERS if with_peers else ():
            files[Path(file).stem] = _quantised(model, folder / file)
        click.echo(f"{name}: {case.metric}, at most {case.limit}")
        gains.append(_compared(model, files, case, folder, seconds))
    click.echo(
        f"Over the fastest float result, geometric mean: {statistics.geometric_mean(gains):.2f}"
    )


def _optimized(model: Path, output: Path, *flags: object) -> Path:
    if not (report := output.with_suffix(".json")).exists():
        flags = (*flags, "--inputs", output.with_name("inputs.npz"), "--afresh")
        command = [sys.executable, "-m", "graphopt", "optimize", model, "-o", output, *flags]
        report.write_bytes(subprocess.check_output([*map(str, command), "--force", "--json"]))
    return Path(json.loads(report.read_text())["output"])


def _quantised(model: Path, output: Path) -> Path:
    if not output.exists() and not (failure := output.with_suffix(".failed")).exists():
        try:
            with Worker() as worker:
                arguments = model, output.with_name("data.npz"), output
                worker.call(stock.QUANTISERS[output.name], *arguments, timeout=_QUANTISER_SECONDS)
        except RunError as error:
            failure.write_text(str(error))
    return output


def _compared(
    model: Path, files: dict[str, Path], case: Case, folder: Path, seconds: float
) -> float:
    with Worker() as worker:
        worker.call(judging.answer, model, folder / "unseen.npz")
        found = {
            n: worker.call(judging.enter, n, path, case, folder / "unseen.npz")
            for n, path in files.items()
        }
        times = worker.call(peers.race, stock.calls(folder / "inputs.npz")[0], seconds, 10)
    for name, quality in found.items():
        if isinstance(quality, str):
            click.echo(f"  {name:16}{quality}")
            continue
        size = sum(
            f.stat().st_size for f in (files[name], files[name].with_suffix(".bin")) if f.is_file()
        )
        click.echo(
            f"  {name:16}{statistics.median(times[name]) * 1e3:7.1f} ms "
            f"{SpeedUp.of(times['float'], times[name]).ratio:5.2f}x {size / 2**20:6.1f} MiB  "
            f"{quality}"
        )
    return SpeedUp.of(times["float"], times["graphopt"]).ratio


if __name__ == "__main__":
    main()
