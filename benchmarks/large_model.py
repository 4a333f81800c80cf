"""Peak memory of rewriting 3 GB of variables: `python -m benchmarks.large_model`."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

_LAYERS, _WIDTH = 12, 8192
_MAX_BYTES = 1.5e9


def export(folder: Path) -> None:
    import tensorflow as tf

    module = tf.Module()
    module.kernels = [tf.Variable(tf.fill([_WIDTH, _WIDTH], 1 / _WIDTH)) for _ in range(_LAYERS)]
    module.grouped = tf.Variable(tf.ones([3, 3, 1, _WIDTH]))

    @tf.function(input_signature=[tf.TensorSpec([None, 2, 2, _WIDTH])])
    def serve(x):
        x = tf.nn.conv2d(x, module.grouped, 1, "SAME")
        for kernel in module.kernels:
            x = tf.tanh(tf.tensordot(x, kernel, 1))
        return x

    tf.saved_model.save(module, str(folder), signatures=serve)


@click.command()
def main() -> None:
    """Needs 7 GB in the temporary folder. Exits with 1 above 1.5 GB."""
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        # A child starts with its parent's peak memory, so this process never holds the weights.
        exporter = multiprocessing.get_context("spawn").Process(target=export, args=[model])
        exporter.start()
        exporter.join()
        stored = sum(file.stat().st_size for file in model.glob("variables/*"))
        passes = ["-p", "depthwise", "-p", "simplify", "-p", "freeze"]
        command = [sys.executable, "-m", "graphopt", "rewrite", model, *passes, "--no-verify"]
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    click.echo(f"{stored / 1e9:.1f} GB of variables were rewritten in {peak / 1e9:.2f} GB.")
    raise SystemExit(status != 0 or peak > _MAX_BYTES)


if __name__ == "__main__":
    main()
