"""Writes a serving graph as TFLite, with built-in ops only."""

import re
import tempfile
from pathlib import Path

from graphopt.errors import RunError
from graphopt.formats.model import Model
from graphopt.porting.frozen import save_for_converter, signature_of
from graphopt.porting.job import Job
from graphopt.tfapi.tflite import convert_to_builtins


def write_tflite(model: Model, path: Path, job: Job) -> None:
    with tempfile.TemporaryDirectory(prefix="graphopt-") as scratch:
        save_for_converter(model.program, Path(scratch))
        job.call(_convert, Path(scratch), signature_of(model.program).name, path)


def _convert(folder: Path, signature: str, path: Path) -> None:
    try:
        path.write_bytes(convert_to_builtins(folder, signature))
    except Exception as error:
        if causes := re.findall(r"error: (.*)", str(error)):
            raise RunError("; ".join(list(dict.fromkeys(causes))[:2])[:400]) from error
        raise
