"""Turns raw measurements into a device profile."""

import statistics
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

import numpy as np

from graphopt.cost import host
from graphopt.cost.device import Device
from graphopt.cost.profiles import reference_device
from graphopt.cost.roofline import law_terms, lawful_seconds, precision_kind, warm_seconds
from graphopt.cost.surfaces import Point
from graphopt.grouping import grouped
from graphopt.measure.calibration.kernels import KernelSample
from graphopt.measure.calibration.running import Measurements, TimedCalls
from graphopt.measure.calibration.timing import typical
from graphopt.measure.calibration.whole_calls import EXTRA_PARTS
from graphopt.tfapi import onednn
from graphopt.tfapi.lazy import tf

# What each cause weighs before any network is timed, and how firmly it stays there. Those that
# make up a large model's time are firm, or they would take the blame for small networks' errors.
_CAUSES = {
    "products": (1.0, 12.0),
    "streams": (0.7, 1.5),
    "weights": (2.9, 1.5),
    "weights/vector": (2.0, 0.5),
    "distance": (2.6e-12, 0.3),
    "share": (0.945, 12.0),
    "inline share": (1.7, 1.0),
    "parted": (0.7, 0.1),
    "dispatch": (1.0, 0.2),
    "cold": (2.2e-7, 0.2),
    "cold/streams": (1.05e-6, 0.2),
    "cold/serial": (6.5e-6, 0.3),
    "cold/products": (2.5e-5, 0.2),
    "wake": (3e-6, 0.1),
    "wake/streams": (6.8e-6, 0.3),
    "wake/products": (1e-5, 0.2),
    "wake/idle": (1.5e-4, 0.3),
    "wake/loop": (1e-5, 0.01),
    "call": (1.04, 0.3),
    "call/cold": (6.5e-4, 0.2),
    "copies": (2.0, 0.1),
    "xla/products": (0.97, 12.0),
    "xla/conv": (1.0, 1.0),
    "xla/streams": (0.38, 0.3),
    "xla/fixed": (0.11, 0.1),
    "xla/distance": (4.5e-12, 0.2),
    "xla/step": (1.3e-8, 0.05),
    "xla/launch": (9e-6, 0.2),
    "xla/launch/cold": (1.2e-5, 0.1),
    "xla/operand": (7.5e-7, 0.2),
    "xla/cold": (3.3e-6, 0.2),
    "xla/wake": (1.6e-6, 0.1),
}
# A long kernel sleeps more often, but no more so in a model than in its probe.
_MOST_WAKES = 2.0
_LAW_STIFFNESS = 0.002
_STEPS = 40
_NUDGE = 0.2
# An error beyond this is more likely a flaw of the model than a hint at a weight.
_OUTLIER = 0.25


def fit(measured: Measurements, name: str) -> Device:
    """What was not measured keeps the figures of the reference profile."""
    samples = _merged(measured.samples)
    device = _with_kernels(_plain(measured, samples, name), samples)
    if not measured.fitted:
        return device
    device = _with_causes(device, measured.fitted)
    return replace(device, check=_check(device, measured))


def _plain(measured: Measurements, samples: list[KernelSample], name: str) -> Device:
    basics = measured.basics
    sizes = [size for size, _ in basics[0].bandwidths]
    rates = [1 / typical(1 / each.bandwidths[i][1] for each in basics) for i in range(len(sizes))]
    # A small working set that streams slowly does so for want of threads, not of bandwidth.
    falling = list(accumulate(reversed(rates), max))[::-1]
    products = [s for s in samples if (s.work.kernel, s.dtype) == ("matmul", "float32")]
    call, variable, tensor = _call_costs(measured, "tf2")
    reference = reference_device(onednn.is_enabled())
    peak = max((s.work.flops / s.seconds for s in products), default=reference.peak_flops)
    return replace(
        reference,
        name=name,
        peak_flops=_short(peak),
        bandwidths=[(size, _short(rate)) for size, rate in zip(sizes, falling, strict=True)],
        dispatch_seconds=_short(typical(each.dispatch_seconds for each in basics)),
        xla_launch_seconds=_short(typical(each.xla_launch_seconds for each in basics)),
        fault_seconds_per_byte=_short(statistics.median(b.fault_seconds_per_byte for b in basics)),
        refault_seconds_per_byte=_short(typical(b.refault_seconds_per_byte for b in basics)),
        call_seconds=call,
        variable_seconds=variable,
        tensor_seconds=tensor,
        session_seconds=_call_costs(measured, "session"),
        cores=host.cores(),
        grappler_ops=_short(host.grappler_ops()),
        machine={**host.description(), "tensorflow": tf.__version__},
        check={},
    )


def _call_costs(measured: Measurements, runtime: str) -> list[float]:
    """Of a call, and what each variable and each tensor adds to that."""
    bare, *others = (
        typical(measured.bare_calls[f"{runtime}/{name}"])
        for name in ("call", "variables", "tensors")
    )
    variable, tensor = (max(seconds - bare, 0) / EXTRA_PARTS for seconds in others)
    return [_short(cost) for cost in (max(bare - 2 * tensor, bare / 2), variable, tensor)]


def _merged(samples: list[KernelSample]) -> list[KernelSample]:
    return [
        KernelSample(
            *key,
            typical(sample.seconds for sample in same),
            typical(sample.share for sample in same),
            min(*(sample.wakes for sample in same), _MOST_WAKES),
        )
        for key, same in grouped(samples, lambda sample: (sample.work, sample.dtype)).items()
    ]


def _with_kernels(device: Device, samples: list[KernelSample]) -> Device:
    laws, points, shares = dict(device.laws), dict(device.efficiencies), dict(device.shares)
    wakes = dict(device.wakes)
    singles = (sample for sample in samples if sample.dtype == "float32")
    for kind, group in grouped(singles, lambda sample: sample.work.kernel).items():
        times = np.array([sample.seconds for sample in group])
        if kind.startswith("xla/"):
            times = np.maximum(times - device.xla_launch_seconds, times / 4)
        times = np.maximum(times, device.dispatch_seconds)
        parts = zip(*(law_terms(s.work, kind, "float32", device) for s in group), strict=True)
        terms, rest = map(np.array, parts)
        start = np.array(laws.get(kind, (1.0, 1.0, 1.0)))
        if 2 * len(group) < len(points.get(kind, ())):
            # Too few to know its shapes by, so they only scale those of the reference.
            known = [warm_seconds(sample.work, "float32", device) for sample in group]
            laws[kind] = list(map(_short, start * np.median(times / known)))
            continue
        laws[kind] = list(map(_short, _weights(terms, rest, times, start, _LAW_STIFFNESS)))
        lawful = replace(device, laws=laws)
        ideal = [lawful_seconds(sample.work, kind, "float32", lawful) for sample in group]
        points[kind] = _points(group, map(_short, ideal / times))
        shares[kind] = _points(group, (round(sample.share, 2) for sample in group))
        wakes[kind] = _points(group, (round(1 + sample.wakes, 1) for sample in group))
    if not any(sample.wakes for sample in samples):
        wakes = dict(device.wakes)  # This system does not count them.
    device = replace(device, laws=laws, efficiencies=dict(points), shares=shares, wakes=wakes)
    for work, dtype, seconds, *_ in samples:
        if dtype != "float32":
            relative = warm_seconds(work, "float32", device) / seconds
            points[precision_kind(work, dtype)] = [[_short(relative)]]
    return replace(device, efficiencies=points)


def _points(samples: list[KernelSample], values: Iterable[float]) -> list[Point]:
    pairs = zip(samples, values, strict=True)
    return [[*(_short(max(size, 1)) for size in s.work.size), value] for s, value in pairs]


def _with_causes(device: Device, timed: TimedCalls) -> Device:
    """A latency is nearly linear in each weight, so two linear fits settle them."""
    start, stiffness = np.array(list(_CAUSES.values())).T
    times, weights = np.array([typical(rounds) for _, rounds in timed]), start

    def weighted(weights: np.ndarray) -> Device:
        return replace(device, in_models=dict(zip(_CAUSES, map(_short, weights), strict=True)))

    def predicted(weights: np.ndarray) -> np.ndarray:
        trial = weighted(weights)
        return np.array([call.seconds(trial) for call, _ in timed])

    for _ in range(2):
        now = predicted(weights)
        nudged = np.array([predicted(weights + step) for step in np.diag(weights * _NUDGE)]).T
        slopes = np.maximum(nudged - now[:, None], 0) / (weights * _NUDGE)
        weights = _weights(slopes, now - slopes @ weights, times, start, stiffness)
    return weighted(weights)


def _weights(
    terms: np.ndarray,
    rest: np.ndarray,
    times: np.ndarray,
    start: np.ndarray,
    stiffness: np.ndarray | float,
) -> np.ndarray:
    """Positive weights near `start`, with which `terms @ weights + rest` errs by a small ratio."""
    logs = np.zeros(len(start))
    for _ in range(_STEPS):
        parts = terms * start * np.exp(logs)
        totals = np.maximum(parts.sum(1) + rest, times / 100)
        errors, slopes = np.log(totals / times), parts / totals[:, None]
        trusted = slopes.T * (_OUTLIER / np.maximum(np.abs(errors), _OUTLIER))
        curvature = trusted @ slopes + stiffness * np.eye(len(logs))
        step = np.linalg.solve(curvature, trusted @ errors + stiffness * logs)
        logs -= 0.5 * step / max(np.abs(step).max(), 1)
    return np.asarray(start * np.exp(logs))


def _check(device: Device, measured: Measurements) -> dict[str, float]:
    errors = [abs(call.seconds(device) / typical(times) - 1) for call, times in measured.checked]
    rounds = np.log([times for _, times in (*measured.fitted, *measured.checked)]).mean(0)
    low, high = np.quantile(rounds, [0.1, 0.9])
    return {
        "median_error": round(statistics.median(errors), 3),
        "worst_error": round(max(errors), 3),
        "clock_spread": round(float(np.expm1((high - low) / 2)), 3),
        "other_load": round(measured.other_load, 3),
    }


def _short(value: float) -> float:
    """Four digits, which is more than a measurement has."""
    rounded = float(f"{value:.4g}")
    return int(rounded) if rounded.is_integer() and rounded < 1e9 else rounded
