"""A model that was compiled ahead of time: built with its own Makefile, and run as a program."""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from graphopt.errors import InputError, RunError
from graphopt.ir import Signature, types
from graphopt.scratch import Folder
from graphopt.targets.runner import Arrays, Loader


class AotRunner:
    def __init__(self, loader: Loader) -> None:
        self._scratch = Folder()
        self._folder = self._scratch.path
        # Optimising the example program would take longer than running it.
        build = ["make", "-s", "-C", str(loader.path), f"BUILD={self._folder}", "CXXFLAGS=-O0"]
        _execute(build, "The program does not build")

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        for key, symbol in symbols(signature.inputs).items():
            feeds[key].tofile(self._folder / f"{symbol}.in")
        _execute([self._folder / "run_model", self._folder], "The compiled program fails")
        return {
            key: np.fromfile(self._folder / f"{symbol}.out", types.numpy_dtype(ref.dtype)).reshape(
                [-1 if size is None else size for size in ref.shape or ()]
            )
            for key, symbol in symbols(signature.outputs).items()
            for ref in [signature.outputs[key]]
        }

    def close(self) -> None:
        self._scratch.close()


def check_tools() -> None:
    for tool in ("make", os.environ.get("CXX", "g++").partition(" ")[0]):
        if shutil.which(tool) is None:
            raise InputError(
                f"Checking compiled code needs {tool}. Install it, or use --no-verify."
            )


def symbols(keys: Iterable[str]) -> dict[str, str]:
    """A distinct C identifier for each key."""
    found: dict[str, str] = {}
    for key in sorted(keys):
        symbol = re.sub("[^A-Za-z0-9_]", "_", key)
        while symbol in found.values():
            symbol += "_"
        found[key] = symbol
    return found


def _execute(command: Sequence[str | Path], failure: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode < 0:
        raise RunError(f"{failure} ({signal.Signals(-done.returncode).name})")
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        cause = next((line for line in lines if re.search("error|undefined", line)), lines[-1])
        raise RunError(f"{failure}: {cause[-300:]}")
