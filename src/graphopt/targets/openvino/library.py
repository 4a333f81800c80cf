"""OpenVINO, imported without its telemetry."""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

from graphopt.errors import InputError, RunError

_BOILERPLATE = ("Exception from", "Check '", "FrontEnd API", "Summary:", "To facilitate", "http")
_MAX_MESSAGE = 300


def check_installed() -> None:
    if importlib.util.find_spec("openvino") is None:
        raise InputError("An OpenVINO model needs OpenVINO. Run: pip install openvino")


def nncf() -> Any:
    """Its telemetry is the same module, which stays unimportable."""
    imported()
    if importlib.util.find_spec("nncf") is None:
        raise InputError("Quantising for OpenVINO needs NNCF. Run: pip install nncf")
    return importlib.import_module("nncf")


def imported() -> Any:
    """The import alone would send an event. Without that module, OpenVINO uses a silent stub."""
    check_installed()
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return importlib.import_module("openvino")


@contextlib.contextmanager
def reported(action: str) -> Iterator[None]:
    """OpenVINO's messages start with the places in its source, and end with the cause."""
    try:
        yield
    except (RuntimeError, KeyError, TypeError, ValueError) as error:
        lines = [line.strip(" -") for line in str(error).splitlines()]
        useful = [line for line in lines if line and not line.startswith(_BOILERPLATE)] or lines
        raise RunError(f"{action}: {useful[-1][:_MAX_MESSAGE].rstrip('. ')}") from error
