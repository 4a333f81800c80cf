"""Prints the zoo's table as Markdown: `python -m benchmarks.table`."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import click
import numpy as np

import graphopt
from benchmarks import zoo
from benchmarks.table import artifacts, peers
from graphopt.measure.timing.paired import SpeedUp
from graphopt.targets.runner import Arrays
from graphopt.workers.worker import Worker

_MIN_ROUNDS = 3
_STOCK, _IN_SESSION, _FLOOR = "Stock", "Stock in a Session", "Compute floor"
_LEAD = "Over the best peer"
_PEERS = ("xla", "frozen", "onnx", "tflite", "openvino")
_COLUMNS = {
    "xla": "XLA",
    "frozen": "Frozen",
    "onnx": "tf2onnx + ONNX Runtime",
    "tflite": "TFLite + LiteRT",
    "openvino": "OpenVINO",
    "serving": "graphopt, serving",
    "tensorflow": "graphopt",
    "fastest": "graphopt, fastest runtime",
}


@dataclass
class Row:
    model: str
    stock_seconds: float = 0.0
    speed_ups: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


@click.command()
@click.argument("models", nargs=-1)
@click.option("--zoo-dir", type=Path, help="Where the zoo is cached.")
@click.option(
    "--dir",
    "folder",
    type=Path,
    default="build/table",
    help="Where the converted and optimized models are cached.",
)
@click.option(
    "--column", "columns", type=click.Choice(list(_COLUMNS)), multiple=True, help="Only these."
)
@click.option(
    "--batch",
    type=click.Choice([1, 8]),
    default=1,
    help="The batch to time. Models are optimized at batch 1.",
)
@click.option("--budget", default=300.0, help="Seconds for each search.")
@click.option("--seconds", default=20.0, help="Seconds of timing for each model.")
@click.option("--prepare", is_flag=True, help="Only convert and optimize.")
def main(
    models: tuple[str, ...],
    zoo_dir: Path | None,
    folder: Path,
    columns: tuple[str, ...],
    batch: int,
    budget: float,
    seconds: float,
    prepare: bool,
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    columns = columns or tuple(_COLUMNS)
    rows = []
    for name in models or zoo.ZOO:
        model, inputs = zoo.ensure(name, zoo_dir), zoo.inputs(name, 1, zoo_dir)
        feeds = dict(np.load(zoo.inputs(name, batch, zoo_dir)))
        entries = {
            c: _entry(c, model, inputs, feeds, folder / f"{name}-{c}", budget) for c in columns
        }
        if not prepare:
            rows.append(_measured(name, model, entries, feeds, seconds))
            click.echo(rows[-1], err=True)
    if rows:
        click.echo(_markdown(rows, [*columns, *[_LEAD] * (_LEAD in rows[0].speed_ups), _FLOOR]))


def _entry(
    column: str, model: Path, inputs: Path, feeds: Arrays, stem: Path, budget: float
) -> tuple[Callable[[Path], peers.Run], Path | str]:
    readers = {"xla": peers.under_xla, "frozen": peers.frozen}
    if column in readers:
        return readers[column], model
    if column == "openvino":
        return partial(peers.openvino, shapes={k: list(a.shape) for k, a in feeds.items()}), model
    if column in ("onnx", "tflite"):
        convert = peers.convert_to_onnx if column == "onnx" else peers.convert_to_tflite
        return peers.by_extension, artifacts.converted(
            model, stem.with_suffix(f".{column}"), convert
        )
    load = peers.in_session if column == "serving" else peers.by_extension
    return load, artifacts.optimized(model, inputs, stem, column, budget)


def _measured(name: str, model: Path, entries: dict, feeds: Arrays, seconds: float) -> Row:
    row = Row(name)
    if "serving" in entries:
        entries = {_IN_SESSION: (peers.in_session, model), **entries}
    with Worker() as worker:
        for column, (load, path) in {_STOCK: (peers.saved_model, model), **entries}.items():
            failure = (
                path
                if isinstance(path, str)
                else worker.call(peers.enter, column, load, path, feeds)
            )
            if failure:
                row.failures[column] = failure
        times = worker.call(peers.race, feeds, seconds, _MIN_ROUNDS)
        peak = worker.call(peers.peak_flops)
    row.stock_seconds = statistics.median(times[_STOCK])
    row.speed_ups = {column: SpeedUp.of(times[_STOCK], own).ratio for column, own in times.items()}
    if "serving" in times:
        row.speed_ups["serving"] = SpeedUp.of(times[_IN_SESSION], times["serving"]).ratio
    if "fastest" in times:
        best = max([_STOCK, *times.keys() & set(_PEERS)], key=row.speed_ups.__getitem__)
        row.speed_ups[_LEAD] = SpeedUp.of(times[best], times["fastest"]).ratio
    row.speed_ups[_FLOOR] = row.stock_seconds / (
        graphopt.estimate(model, inputs=feeds).flops / peak
    )
    return row


def _markdown(rows: list[Row], columns: list[str]) -> str:
    def cell(row: Row, column: str) -> str:
        if column in row.failures:
            return row.failures[column].partition(":")[0]
        return f"{row.speed_ups[column]:.2f}"

    def mean(column: str) -> str:
        ratios = [row.speed_ups.get(column) for row in rows if row.model in zoo.CORE]
        return (
            "" if None in ratios or not ratios else f"**{statistics.geometric_mean(ratios):.2f}**"
        )

    lines = [
        ["Model", _STOCK, *(_COLUMNS.get(column, column) for column in columns)],
        ["---", *["---:"] * (len(columns) + 1)],
        *(
            [row.model, f"{row.stock_seconds * 1e3:.0f} ms", *(cell(row, c) for c in columns)]
            for row in rows
        ),
        ["Geometric mean", "", *map(mean, columns)],
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    main()
