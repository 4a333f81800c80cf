"""Libraries and modules that register more ops or passes."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from graphopt.errors import explained
from graphopt.tfapi.lazy import tf

_PREFIX = "graphopt_extension_"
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
            name = import_module(module)
            is_file = name.startswith(_PREFIX)
            LOADED_MODULES.append(str(sys.modules[name].__file__) if is_file else name)


def file_behind(error: BaseException) -> str | None:
    """The user's own module that the error has passed through, if any."""
    own = (_PREFIX, *(f"{name}." for name in LOADED_MODULES))
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    found = [f for f in frames if f"{f.f_globals.get('__name__')}.".startswith(own)]
    return found[-1].f_code.co_filename if found else None


def import_module(module: str) -> str:
    """Returns its name in `sys.modules`."""
    file = Path(module if module.endswith(".py") else f"{module}.py").resolve()
    if not module.endswith(".py") and (not file.is_file() or importlib.util.find_spec(module)):
        importlib.import_module(module)
        return module
    name = _PREFIX + file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return name
