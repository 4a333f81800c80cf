"""Device profiles: their stored form, and finding the one that is meant."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from graphopt.cost import host, presets
from graphopt.cost.device import CHECKED_FIGURES, Device
from graphopt.documents import read_document
from graphopt.errors import InputError
from graphopt.tfapi.onednn import is_enabled as is_onednn_enabled

DeviceSource: TypeAlias = Device | str | os.PathLike[str] | None

FORMAT = "graphopt-device"
VERSION = 2
_TABLES = ("laws", "efficiencies", "shares", "wakes")
_NAME = re.compile(r"\w[\w.-]*")
_MAX_POINTS = 2000
_RATES = ("peak_flops", "dispatch_seconds", "grappler_ops", "grappler_bandwidth", "cores")
_MAY_BE_ZERO = (
    "call_seconds",
    "variable_seconds",
    "tensor_seconds",
    "launch_seconds",
    "xla_launch_seconds",
    "fault_seconds_per_byte",
    "refault_seconds_per_byte",
)


def find_device(source: DeviceSource = None) -> Device:
    """A preset, a stored profile or a file. By default this machine's profile, or a rough one."""
    if isinstance(source, Device):
        return source
    if source is None:
        own = stored_path(host.profile_name())
        return read_profile(own) if own.is_file() else rough_device()
    name = os.fspath(source)
    if Path(name).is_file():
        return read_profile(Path(name))
    if _NAME.fullmatch(name) and stored_path(name).is_file():
        return read_profile(stored_path(name))
    if name.lower() in presets.NAMES:
        return presets.preset(name.lower())
    stored = sorted(path.stem for path in _folder().glob("*.json"))
    raise InputError(
        f"There is no device named {name}, and no such file. Choose from: "
        f"{', '.join([*presets.NAMES, *stored])}; or measure one with `graphopt calibrate`."
    )


def stored_path(name: str) -> Path:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name} cannot name a device. Use letters, digits, dots and hyphens.")
    return _folder() / f"{name}.json"


@cache
def reference_device(onednn: bool = False) -> Device:
    """The profiles that ship with the package, measured on two cores of a server CPU."""
    return read_profile(Path(__file__).with_name(f"reference_{'onednn' if onednn else 'cpu'}.json"))


def rough_device() -> Device:
    reference, cores = reference_device(is_onednn_enabled()), host.cores()
    # One call of a model seldom keeps many cores busy.
    scale = (cores / reference.cores) ** 0.7
    return dataclasses.replace(
        reference,
        name="this machine",
        basis="rough",
        cores=cores,
        peak_flops=reference.peak_flops * scale,
        bandwidths=[(size, rate * math.sqrt(scale)) for size, rate in reference.bandwidths],
        grappler_ops=host.grappler_ops(),
        machine=host.description(),
        check={},
    )


def profile_text(device: Device) -> str:
    """JSON, with a line for each kind of kernel."""
    fields = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(device)}
    lines = []
    for key, value in fields.items():
        text = json.dumps(value)
        if key in _TABLES and value:
            rows = (f"  {json.dumps(kind)}: {json.dumps(value[kind])}" for kind in sorted(value))
            text = "{\n" + ",\n".join(rows) + "\n }"
        lines.append(f" {json.dumps(key)}: {text}")
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_profile(path: Path) -> Device:
    again = "Make a new one with `graphopt calibrate`."
    fields = read_document(path, "device profile", FORMAT, VERSION, again)
    try:
        device = Device(**fields)
        _check(device)
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The device profile {path} is damaged: {error}. {again}") from error
    return device


def _check(device: Device) -> None:
    if device.basis not in ("calibrated", "rough", "datasheet") or not isinstance(device.name, str):
        raise ValueError("it needs a name, and a basis of calibrated, rough or datasheet")
    for name in (*_RATES, *_MAY_BE_ZERO, "half_peak_flops", "memory_bytes"):
        value = getattr(device, name)
        is_absent = value == 0 if name in _MAY_BE_ZERO else value is None and name not in _RATES
        if not is_absent and not _is_positive(value):
            raise ValueError(f"{name} is not a positive number")
    tables = [*device.efficiencies.items(), *device.shares.items(), *device.wakes.items()]
    for name, rows in [("bandwidths", device.bandwidths), *tables]:
        widths = {len(row) for row in rows}
        if len(widths) != 1 or 0 in widths or len(rows) > _MAX_POINTS:
            raise ValueError(f"{name} needs 1 to {_MAX_POINTS} rows of one length")
        if not all(_is_positive(value) for row in rows for value in row):
            raise ValueError(f"{name} holds something other than positive numbers")
    for name in ("peaks", "in_models"):
        if not all(map(_is_positive, getattr(device, name).values())):
            raise ValueError(f"{name} holds something other than positive numbers")
    for name, law in device.laws.items():
        if len(law) != 3 or not all(map(_is_positive, law)):
            raise ValueError(f"the law of {name} is not three positive numbers")
    if len(device.session_seconds) not in (0, 3) or not _are_amounts(device.session_seconds):
        raise ValueError("session_seconds is not three numbers")
    if device.check and (
        device.check.keys() != {*CHECKED_FIGURES} or not _are_amounts(device.check.values())
    ):
        raise ValueError(f"check needs a number for each of {', '.join(CHECKED_FIGURES)}")
    if not isinstance(device.machine, dict):
        raise ValueError("machine is not an object")
    sizes = [size for size, _ in device.bandwidths]
    if sizes != sorted(sizes):
        raise ValueError("bandwidths are not in order of size")


def _is_positive(value: Any) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf


def _are_amounts(values: Iterable[Any]) -> bool:
    return all(value == 0 or _is_positive(value) for value in values)


def _folder() -> Path:
    home = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(home, "graphopt", "devices")
