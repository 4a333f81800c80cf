"""Holds networks that JAX has exported against the same ones from TensorFlow."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

import graphopt
from benchmarks.cost_accuracy.clock import Clock
from benchmarks.jax_exports.catalog import SHAPES, feeds
from graphopt.errors import CheckError

_BACK_ENDS = ("tensorflow", "jax")

names_argument = click.argument("names", nargs=-1, type=click.Choice(list(SHAPES)))
folder_option = click.option(
    "--dir", "folder", type=Path, default="build/jax-exports", show_default=True
)


def exported(name: str, folder: Path) -> list[Path]:
    """From each back end. Keras chooses its own when it is imported, so each has a process."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}-{back_end}" for back_end in _BACK_ENDS]
    for back_end, path in zip(_BACK_ENDS, paths, strict=True):
        module = "flax_models" if path.name == "transformer-jax" else "keras_models"
        if not path.exists():
            command = [sys.executable, "-m", f"{__package__}.{module}", str(folder), name]
            subprocess.run(command, env={**os.environ, "KERAS_BACKEND": back_end}, check=True)
    return paths


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@names_argument
@folder_option
def port(names: tuple[str, ...], folder: Path) -> None:
    """Translates each, counts its products, and checks the result and its exports."""
    print(
        "| Model | XLA ops left | `macs` over TensorFlow's | Uncounted | no-xla | ONNX | TFLite |"
    )
    print("|---|--:|--:|--:|---|---|---|")
    for name in names or SHAPES:
        twin, model = exported(name, folder)
        inputs = feeds(SHAPES[name][0])
        with tempfile.TemporaryDirectory() as scratch:
            results = [
                graphopt.rewrite(model, "no-xla", output=Path(scratch, "plain"), inputs=inputs)
            ]
            left = sum("Xla" in node.op for node in results[0].model.program.nodes)
            own, other = (graphopt.estimate(m, inputs=inputs) for m in (results[0].output, twin))
            cells = [left, f"{own.macs / other.macs:.3f}", len(own.uncounted)]
            cells.append(_agreement(model, results[0].output, name))
            for target in ("onnx", "tflite"):
                try:
                    file = graphopt.export(
                        model, target, Path(scratch, f"m.{target}"), inputs=inputs
                    )
                    cells.append(_agreement(model, file.output, name))
                except CheckError as error:
                    cells.append(str(error))
        print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)


def _agreement(model: Path, result: Path, name: str) -> str:
    """`verify` calls both at other sizes of its own, too."""
    found = graphopt.verify(model, result, inputs=feeds(SHAPES[name][-1]))
    sizes = {tuple(each.shapes.values()) for each in found.comparisons}
    return f"agrees at {len(sizes)} sizes" if found.ok else found.failures[0]


@main.command()
@names_argument
@folder_option
@click.option("--budget", default=300.0, show_default=True, help="Of each search.")
@click.option("--seconds", default=30.0, show_default=True, help="Of timing, for each model.")
def serving(names: tuple[str, ...], folder: Path, budget: float, seconds: float) -> None:
    """Tunes both exports for TF Serving, and times the two results in turns."""
    print("| Model | From TensorFlow | From JAX | Ratio |\n|---|--:|--:|--:|")
    for name in names or ("convnext-tiny", "mobilenet-v2"):
        clock, inputs = Clock(), folder / f"{name}.npz"
        models = exported(name, folder)
        np.savez(inputs, **feeds(SHAPES[name][0]))
        options = {"target": "serving", "budget": budget, "afresh": True, "force": True}
        tuned = [
            graphopt.optimize(model, output=f"{model}-tuned", inputs=inputs, **options).output
            for model in models
        ]
        for path in tuned:
            clock.add(path, path, inputs, session="serving")
        clock.run(seconds)
        first, second = clock.latencies().values()
        print(
            f"| {name} | {first * 1e3:.1f} ms | {second * 1e3:.1f} ms | {second / first:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
