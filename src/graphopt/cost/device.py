"""What a device can do, as far as the cost model needs to know."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

Basis: TypeAlias = Literal["calibrated", "rough", "datasheet"]
Point: TypeAlias = Sequence[float]
"""A kernel's sizes, then its efficiency at those sizes."""

_CAVEATS = {
    "rough": "The times are rough: this machine has no profile. Run `graphopt calibrate`.",
    "datasheet": "The times come from datasheet figures and are not validated on that device.",
}
# Measurements are noisy, so the surface need not pass through each one.
_SMOOTHING = 0.25


@dataclass(frozen=True)
class Device:
    """Rates are per second. `graphopt.calibrate` measures one."""

    name: str
    basis: Basis
    peak_flops: float
    """In float32."""
    bandwidths: Sequence[tuple[float, float]]
    """For ever larger working sets: their bytes, and the bytes per second that they stream at."""
    dispatch_seconds: float
    """For each kernel."""
    call_seconds: float
    """For each call of the model."""
    xla_launch_seconds: float
    launch_seconds: float = 0.0
    """What an accelerator adds for each kernel that runs on it."""
    variable_seconds: float = 0.0
    """For each variable, in each call."""
    cores: int = 1
    """How many small kernels can run side by side."""
    fault_seconds_per_byte: float = 0.0
    """For a tensor so large that the allocator asks the system for new pages."""
    half_peak_flops: float | None = None
    memory_bytes: int | None = None
    grappler_ops: float = 1e9
    """The operations per second that Grappler assumes."""
    grappler_bandwidth: float = 32e9
    efficiencies: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    """By kind of kernel: the roofline's time over the measured time."""
    machine: Mapping[str, str] = field(default_factory=dict)
    """What a calibration ran on."""
    peaks: Mapping[str, float] = field(default_factory=dict)
    """By dtype, where that is neither `peak_flops` nor, for 16 bits, `half_peak_flops`."""

    @property
    def caveat(self) -> str | None:
        return _CAVEATS.get(self.basis)

    def peak(self, dtype: str) -> float:
        is_half = dtype in ("float16", "bfloat16")
        usual = self.half_peak_flops if is_half and self.half_peak_flops else self.peak_flops
        return self.peaks.get(dtype, usual)

    def bandwidth(self, working_set: float) -> float:
        sizes, rates = self._log_bandwidths
        return math.exp(np.interp(math.log(max(working_set, 1)), sizes, rates))

    def efficiency(self, kernel: str, size: Sequence[float]) -> float | None:
        """None when nothing is known about that kind of kernel."""
        if kernel not in self.efficiencies:
            return None
        if kernel not in self._surfaces:
            self._surfaces[kernel] = _Surface(self.efficiencies[kernel])
        return self._surfaces[kernel].at(tuple(size))

    @cached_property
    def _log_bandwidths(self) -> np.ndarray:
        return np.asarray(np.log(self.bandwidths)).T

    @cached_property
    def _surfaces(self) -> dict[str, _Surface]:
        return {}


class _Surface:
    """Interpolates between points in logarithms, with a linear radial basis. Flat outside them."""

    def __init__(self, points: Sequence[Point]) -> None:
        table = np.log2(np.array(points, float))
        self._sizes, values = table[:, :-1], table[:, -1]
        count = len(values)
        distances = np.linalg.norm(self._sizes[:, None] - self._sizes, axis=-1)
        system = np.ones((count + 1, count + 1))
        system[:count, :count], system[count, count] = _SMOOTHING * np.eye(count) - distances, 0
        self._weights = np.linalg.solve(system, np.append(values, 0))
        self._known: dict[tuple[float, ...], float] = {}

    def at(self, size: tuple[float, ...]) -> float:
        if size not in self._known:
            width = self._sizes.shape[1]
            place = np.log2(np.maximum([*size, *[1] * width][:width], 1))
            place = np.clip(place, self._sizes.min(0), self._sizes.max(0))
            distances = np.linalg.norm(self._sizes - place, axis=-1)
            self._known[size] = float(2 ** (self._weights[-1] - distances @ self._weights[:-1]))
        return self._known[size]
