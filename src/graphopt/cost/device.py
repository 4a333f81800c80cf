"""What a device can do, as far as the cost model needs to know."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from graphopt.cost.surfaces import Point, Surface, surface_through

Basis: TypeAlias = Literal["calibrated", "rough", "datasheet"]

_CAVEATS = {
    "rough": "The times are rough: this machine has no profile. Run `graphopt calibrate`.",
    "datasheet": "The times come from datasheet figures and are not validated on that device.",
}
_UNCHECKED = "This profile was not checked on whole networks. Run `graphopt calibrate` in full."
# For each figure of the check, from where on the calibration is poor, and why.
_POOR = {
    "median_error": (0.15, "its test networks were off by {:.0%}"),
    "worst_error": (1.0, "one test network was off by {:.0%}"),
    "clock_spread": (0.25, "the machine's speed varied by {:.0%}"),
    "other_load": (0.2, "other programs used {:.0%} of the CPUs"),
}
CHECKED_FIGURES = tuple(_POOR)
# A few small networks err less than real models do, however well they were predicted.
_LEAST_MARGIN = 0.2
_ROUGH_MARGIN = 2.0
_LANES = {"amx_tile": 16, "avx512f": 16, "avx2": 8}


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
    """By kind of kernel: the time that its law gives over the measured time."""
    machine: Mapping[str, str] = field(default_factory=dict)
    """What a calibration ran on."""
    peaks: Mapping[str, float] = field(default_factory=dict)
    """By dtype, where that is neither `peak_flops` nor, for 16 bits, `half_peak_flops`."""
    tensor_seconds: float = 0.0
    """For each input and output, in each call."""
    refault_seconds_per_byte: float = 0.0
    """For a heap that grows again, in small pages. At 0, the rate for new pages applies."""
    session_seconds: Sequence[float] = ()
    """In a Session, what takes the place of the seconds for a call, a variable and a tensor."""
    laws: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """By kind of kernel: the weights of its dispatch, its arithmetic and its traffic."""
    shares: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    """By kind of kernel: its time with one on each core over that of running them in turn."""
    wakes: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    """By kind of kernel: 1 more than the times that a thread sleeps and is woken in one run."""
    in_models: Mapping[str, float] = field(default_factory=dict)
    """How each cause of time weighs in a whole network, against the probes."""
    check: Mapping[str, float] = field(default_factory=dict)
    """The errors on networks outside the fit, and how steady and idle the machine was."""

    @property
    def caveat(self) -> str | None:
        if self.basis != "calibrated":
            return _CAVEATS[self.basis]
        if not self.check:
            return _UNCHECKED
        figures = ((self.check[name], *limit) for name, limit in _POOR.items())
        faults = [reason.format(value) for value, most, reason in figures if value > most]
        if not faults:
            return None
        return (
            f"The calibration is poor: {', and '.join(faults)}. "
            "Run `graphopt calibrate` again while the machine is idle."
        )

    @property
    def margin(self) -> float | None:
        """Most models take between a prediction over this and times this. None if unknown."""
        if not self.check:
            return None if self.basis == "datasheet" else _ROUGH_MARGIN
        error = max(self.check["worst_error"], _LEAST_MARGIN)
        return 1 + math.hypot(error, self.check["clock_spread"], self.check["other_load"])

    @property
    def has_onednn(self) -> bool:
        return self.machine.get("onednn") == "on"

    @property
    def lanes(self) -> int:
        """The float32 values in a vector register."""
        return _LANES.get(self.machine.get("vectors", ""), 4)

    def factor(self, cause: str) -> float:
        return self.in_models.get(cause, 1.0)

    def extra(self, cause: str) -> float:
        """In seconds, for a cause that no probe shows."""
        return self.in_models.get(cause, 0.0)

    def peak(self, dtype: str) -> float:
        is_half = dtype in ("float16", "bfloat16")
        usual = self.half_peak_flops if is_half and self.half_peak_flops else self.peak_flops
        return self.peaks.get(dtype, usual)

    def bandwidth(self, working_set: float) -> float:
        if working_set not in self._rates:
            sizes, rates = np.log(self.bandwidths).T
            rate = np.interp(math.log(max(working_set, 1)), sizes, rates)
            self._rates[working_set] = math.exp(rate)
        return self._rates[working_set]

    def efficiency(self, kernel: str, size: Sequence[float]) -> float | None:
        """None when nothing is known about that kind of kernel."""
        return self._look_up("efficiencies", kernel, size)

    def share(self, kernel: str, size: Sequence[float]) -> float | None:
        return self._look_up("shares", kernel, size)

    def wake_ups(self, kernel: str, size: Sequence[float]) -> float:
        return max((self._look_up("wakes", kernel, size) or 1) - 1, 0)

    def _look_up(self, table: str, kernel: str, size: Sequence[float]) -> float | None:
        if kernel not in getattr(self, table):
            return None
        if (table, kernel) not in self._surfaces:
            self._surfaces[table, kernel] = surface_through(getattr(self, table)[kernel])
        return self._surfaces[table, kernel].at(tuple(size))

    @cached_property
    def _rates(self) -> dict[float, float]:
        return {}

    @cached_property
    def _surfaces(self) -> dict[tuple[str, str], Surface]:
        return {}
