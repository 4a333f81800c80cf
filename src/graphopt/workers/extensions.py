"""Libraries and modules that register more ops or passes."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from graphopt.errors import explained
from graphopt.tfapi.lazy import tf

LOADED_LIBRARIES: list[str] = []
LOADED_MODULES: list[str] = []
"""Worker processes load the same."""


def load_extensions(libraries: Iterable[str] = (), modules: Iterable[str] = ()) -> None:
    """A module is an importable name, or the path of a Python file."""
    for library in map(os.path.abspath, libraries):
        advice = "Give a shared library built for this TensorFlow."
        with explained(f"Cannot load the op library {library}", advice):
            tf.load_op_library(library)
        LOADED_LIBRARIES.append(library)
    for module in modules:
        with explained(f"Cannot import {module}", "Install it, or give a .py file."):
            LOADED_MODULES.append(_import(module))


def _import(module: str) -> str:
    file = Path(module if module.endswith(".py") else f"{module}.py").resolve()
    if not module.endswith(".py") and (not file.is_file() or importlib.util.find_spec(module)):
        importlib.import_module(module)
        return module
    name = f"graphopt_extension_{file.stem}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return str(file)
