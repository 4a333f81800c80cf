"""Exports the zoo and checks each result in its runtime: `python -m benchmarks.exports`."""

import sys
import time
from pathlib import Path

import click

import graphopt
from benchmarks import zoo

_ENDINGS = {"onnx": ".onnx", "tflite": ".tflite", "graphdef": ".pb", "aot": "-aot"}


@click.command()
@click.argument("models", nargs=-1)
@click.option(
    "--to",
    "targets",
    type=click.Choice(list(_ENDINGS)),
    multiple=True,
    default=["onnx", "tflite"],
    show_default=True,
)
@click.option("--zoo-dir", type=Path, help="Where the zoo is cached.")
@click.option("--dir", "folder", type=Path, default="build/exports", help="Where the results go.")
@click.option("--bench", is_flag=True, help="Time each result against the original.")
def main(
    models: list[str], targets: list[str], zoo_dir: Path | None, folder: Path, bench: bool
) -> None:
    """Print a Markdown row for each of MODELS (default: the zoo) and each target."""
    print("| Model | Target | Export and check | Error | Speed-up |\n|---|---|---|---|---|")
    failures = 0
    for name in models or zoo.ZOO:
        model = zoo.ensure(name, zoo_dir)
        inputs = model.with_name(f"{name}.npz")
        for target in targets:
            output, start = folder / f"{name}{_ENDINGS[target]}", time.perf_counter()
            try:
                result = graphopt.export(model, target, output, inputs=inputs, force=True)
            except graphopt.CheckError as error:
                failures += 1
                print(f"| {name} | {target} | failed: {error} | | |", flush=True)
                continue
            cells = [f"{time.perf_counter() - start:.0f} s", f"{result.verification.max_error:.1g}"]
            cells.append(_speed_up(model, output, inputs) if bench and target != "aot" else "")
            print(f"| {name} | {target} | {' | '.join(cells)} |", flush=True)
    sys.exit(1 if failures else 0)


def _speed_up(model: Path, output: Path, inputs: Path) -> str:
    original, exported = graphopt.bench(model, output, inputs=inputs).timings
    return f"{original.latency_seconds / exported.latency_seconds:.2f}"


if __name__ == "__main__":
    main()
