"""Libraries and modules that register more ops or passes."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from graphopt.errors import GraphoptError, InputError, summarise
from graphopt.tfapi.lazy import tf

LOADED_LIBRARIES: list[str] = []
LOADED_MODULES: list[str] = []
"""Worker processes load the same."""


def load_extensions(libraries: Iterable[str] = (), modules: Iterable[str] = ()) -> None:
    """A module is an importable name, or the path of a Python file."""
    for library in map(os.path.abspath, libraries):
        try:
            tf.load_op_library(library)
        except (tf.errors.OpError, OSError, RuntimeError) as error:
            raise InputError(
                f"Cannot load the op library {library}: {summarise(error)}. Give a shared library "
                "built for this TensorFlow."
            ) from error
        LOADED_LIBRARIES.append(library)
    for module in modules:
        try:
            LOADED_MODULES.append(_import(module))
        except GraphoptError:
            raise
        except Exception as error:
            raise InputError(
                f"Cannot import {module}: {summarise(error)}. Install it, or give a .py file."
            ) from error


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
