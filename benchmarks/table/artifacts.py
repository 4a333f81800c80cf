"""The files that the table's contestants load. Each is made once and kept, as is a failure."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from graphopt.errors import RunError
from graphopt.workers.worker import Worker

_CONVERSION_SECONDS = 900


def converted(model: Path, output: Path, convert: Callable[[Path, Path], None]) -> Path | str:
    """The file, or why there is none."""
    failure = output.with_name(f"{output.name}.failed")
    if not output.exists() and not failure.exists():
        try:
            with Worker() as worker:
                worker.call(convert, model, output, timeout=_CONVERSION_SECONDS)
        except RunError as error:
            failure.write_text(f"does not convert: {error}")
    return failure.read_text() if failure.exists() else output


def optimized(model: Path, inputs: Path, stem: Path, target: str, budget: float) -> Path:
    """The result of `graphopt optimize`. Its report is kept beside it."""
    paths = [stem, *(stem.with_name(stem.name + suffix) for suffix in (".onnx", ".tflite", ".xml"))]
    if not any(path.exists() for path in paths):
        options = ["-o", stem, "--inputs", inputs, "--target", target, "--budget", budget, "--json"]
        command = [
            sys.executable,
            "-m",
            "graphopt",
            "optimize",
            model,
            *options,
            "--force",
            "--afresh",
        ]
        with stem.with_name(f"{stem.name}.json").open("w") as report:
            subprocess.run(list(map(str, command)), check=True, stdout=report)
    return next(path for path in paths if path.exists())
