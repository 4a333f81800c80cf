"""Turns raw measurements into a device profile."""

from dataclasses import replace
from itertools import accumulate

from graphopt.cost import host
from graphopt.cost.device import Device, Point
from graphopt.cost.profiles import reference_device
from graphopt.cost.roofline import ideal_seconds, precision_kind, warm_seconds
from graphopt.measure.calibration.running import Measurements
from graphopt.tfapi.lazy import tf


def fit(measured: Measurements, name: str) -> Device:
    """A kind of kernel that was not measured keeps the efficiencies of the reference profile."""
    singles = [sample for sample in measured.samples if sample.dtype == "float32"]
    sizes, rates = zip(*measured.bandwidths, strict=True)
    # A small working set that streams slowly does so for want of threads, not of bandwidth.
    falling = list(accumulate(reversed(rates), max))[::-1]
    device = Device(
        name,
        "calibrated",
        _short(max(s.work.flops / s.seconds for s in singles if s.work.kernel == "matmul")),
        [(size, _short(rate)) for size, rate in zip(sizes, falling, strict=True)],
        _short(measured.dispatch_seconds),
        _short(measured.call_seconds),
        _short(measured.xla_launch_seconds),
        variable_seconds=_short(measured.variable_seconds),
        fault_seconds_per_byte=_short(measured.fault_seconds_per_byte),
        cores=host.cores(),
        grappler_ops=_short(host.grappler_ops()),
        machine={**host.description(), "tensorflow": tf.__version__},
    )
    points: dict[str, list[Point]] = {}
    for work, dtype, seconds in singles:
        if work.family == "xla":
            seconds = max(seconds - device.xla_launch_seconds, seconds / 4)
        efficiency = ideal_seconds(work, dtype, device) / seconds
        size = [_short(max(size, 1)) for size in work.size]
        points.setdefault(work.kernel, []).append([*size, _short(efficiency)])
    device = replace(device, efficiencies={**reference_device().efficiencies, **points})
    for work, dtype, seconds in measured.samples:
        if dtype != "float32":
            relative = warm_seconds(work, "float32", device) / seconds
            points[precision_kind(work, dtype)] = [[_short(relative)]]
    return replace(device, efficiencies={**device.efficiencies, **points})


def _short(value: float) -> float:
    """Four digits, which is more than a measurement has."""
    rounded = float(f"{value:.4g}")
    return int(rounded) if rounded.is_integer() and rounded < 1e9 else rounded
