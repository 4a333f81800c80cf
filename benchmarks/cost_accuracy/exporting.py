"""Exports the models that a folder lacks, in child processes, since two Keras versions are used."""

import importlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np


def ensure(names: Iterable[str], folder: Path) -> None:
    """Afterwards the folder holds NAME and NAME.npz for each."""
    missing = [name for name in names if not (folder / f"{name}.npz").exists()]
    for module, is_legacy in (("keras_models", False), ("hugging_face_models", True)):
        if chosen := [name for name in missing if name.startswith("hf-") == is_legacy]:
            command = [sys.executable, "-m", __spec__.name, module, str(folder), *chosen]
            environment = {**os.environ, "TF_USE_LEGACY_KERAS": str(int(is_legacy))}
            subprocess.run(command, env=environment, check=True)


def _export(module: str, folder: str, *names: str) -> None:
    exporter = importlib.import_module(f"{__package__}.{module}")
    for name in names:
        path = Path(folder, name)
        shutil.rmtree(path, ignore_errors=True)
        np.savez(f"{path}.npz", **exporter.export(name, path))


if __name__ == "__main__":
    _export(*sys.argv[1:])
