"""`python -m benchmarks.int8.digits`: a small CNN for a microcontroller, and a stream's memory.

It is trained on the handwritten digits that scikit-learn ships (E. Alpaydin and C. Kaynak, UCI).
"""

import tempfile
import threading
from pathlib import Path

import click
import keras
import numpy as np
import psutil
from ai_edge_litert.interpreter import Interpreter
from sklearn.datasets import load_digits

import graphopt
from benchmarks.int8 import stock
from graphopt.workers.worker import Worker

_TRAINED, _GIVEN = 700, 1300
_SIDE = 128


def _digits() -> tuple[np.ndarray, np.ndarray]:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    return np.float32(digits.images[order, ..., None] / 16), digits.target[order]


def _network(side: int, stride: int) -> keras.Model:
    keras.utils.set_random_seed(0)
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((side, side, 1), name="images"),
            layers.Conv2D(32, 3, stride, padding="same", activation="relu"),
            layers.Conv2D(64, 3, padding="same", activation="relu"),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(96, activation="relu"),
            layers.Dense(10),
        ]
    )


def _sizes(folder: Path) -> None:
    (images, labels), network, model = _digits(), _network(8, 1), folder / "digits"
    network.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    network.fit(images[:_TRAINED], labels[:_TRAINED], epochs=15, verbose=0)
    network.export(model, verbose=False)
    given, unseen = (
        (images[part], labels[part]) for part in (slice(_TRAINED, _GIVEN), slice(_GIVEN, None))
    )
    guard = {"data": given, "metric": "accuracy", "max_drop": 0.01}
    files = {
        name: folder / f"{name}.tflite" for name in ("float", "optimize", "integer-only", "stock")
    }
    graphopt.export(model, "tflite", files["float"])
    graphopt.optimize(
        model,
        output=files["optimize"],
        target="tflite",
        allow="approximate",
        minimize="size",
        **guard,
    )
    graphopt.export(
        model, "tflite", files["integer-only"], quantize="int8", integer_only=True, **guard
    )
    np.savez(folder / "data.npz", images=given[0])
    stock.QUANTISERS["tflite-static.tflite"](model, folder / "data.npz", files["stock"])
    for name, file in files.items():
        size, tensors = file.stat().st_size, Interpreter(str(file)).get_tensor_details()
        quality = graphopt.verify(model, file, data=unseen, metric="accuracy").quality
        click.echo(
            f"{name:14}{size:8} bytes, {size / files['float'].stat().st_size:.1%}; "
            f"{sum(t['dtype'] == np.float32 for t in tensors)} float tensors; {quality}"
        )


def _peak_bytes(model: Path, count: int) -> int:
    """Of this process and its workers together, during a search."""
    rng, done, seen = np.random.default_rng(0), threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.1):
            try:
                family = [psutil.Process(), *psutil.Process().children(recursive=True)]
                seen.append(sum(process.memory_info().rss for process in family))
            except psutil.Error:
                continue

    threading.Thread(target=watch).start()
    stream = (rng.random((50, _SIDE, _SIDE, 1), np.float32) for _ in range(count // 50))
    guard = {"data": stream, "metric": "cosine", "max_drop": 0.01, "afresh": True}
    try:
        graphopt.optimize(
            model, output=model.with_name(str(count)), target="tflite", allow="approximate", **guard
        )
    finally:
        done.set()
    return max(seen)


def _memory(folder: Path) -> None:
    _network(_SIDE, 8).export(model := folder / "large", verbose=False)
    peaks = []
    for count in (1000, 10_000):
        with Worker() as worker:
            peaks.append(worker.call(digits._peak_bytes, model, count))
        click.echo(
            f"{count} streamed examples: {peaks[-1] / 2**20:.0f} MiB, {peaks[-1] / peaks[0]:.2f}"
        )


if __name__ == "__main__":
    from benchmarks.int8 import digits  # A worker cannot import from __main__.

    with tempfile.TemporaryDirectory() as scratch:
        _sizes(Path(scratch))
        _memory(Path(scratch))
