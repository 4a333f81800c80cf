"""The directory of exported models: find a model there, or export it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.zoo import catalog

_REPOSITORY = Path(__file__).resolve().parents[2]


class ExportError(RuntimeError):
    """The process that exports a model failed."""


def ensure(name: str, directory: str | Path | None = None) -> Path:
    """Return the SavedModel called `name`, exporting it first if any part of it is missing."""
    root = Path(directory or os.environ.get("GRAPHOPT_ZOO") or "build/zoo").resolve()
    if not _complete(name, root):
        _export(name, root)
    return root / name


def inputs(name: str, batch: int = 1, directory: str | Path | None = None) -> Path:
    """Return an .npz file of sample inputs for `name`, keyed by signature input name."""
    file = catalog.batch_file(name, batch)
    return ensure(name, directory).parent / file


def _complete(name: str, root: Path) -> bool:
    files = [*catalog.input_files(name), f"{name}/saved_model.pb"]
    return all((root / file).is_file() for file in files)


def _export(name: str, root: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    # Staged beside the destination, because a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=f".{name}.", dir=root) as temporary:
        staging = Path(temporary)
        _run_worker(name, staging)
        if _complete(name, root):  # Another process finished first and may be reading its copy.
            return
        if (root / name).exists():
            (root / name).rename(staging / "incomplete")
        for file in catalog.input_files(name):
            (staging / file).replace(root / file)
        # The model goes last, so whoever sees it also sees its inputs.
        (staging / name).rename(root / name)


def _run_worker(name: str, staging: Path) -> None:
    # A process per model: the Keras version is fixed when TensorFlow is imported.
    environment = {
        **os.environ,
        "KERAS_BACKEND": "tensorflow",
        "TF_USE_LEGACY_KERAS": "1" if catalog.entry(name).keras2 else "0",
        "CUDA_VISIBLE_DEVICES": "-1",  # Keras picks other recurrent kernels when it sees a GPU.
    }
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks.zoo.worker", name, str(staging)],
        cwd=_REPOSITORY,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        tail = "\n".join(result.stdout.splitlines()[-30:])
        raise ExportError(f"exporting {name} failed with status {result.returncode}:\n{tail}")
