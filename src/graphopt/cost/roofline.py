"""The time of a kernel: the roofline, over the kernel's efficiency at that shape."""

from collections import Counter
from typing import Literal, NamedTuple, TypeAlias

from graphopt.cost.device import Device
from graphopt.cost.formulas import Work
from graphopt.cost.kernels import Kernel
from graphopt.cost.ops import FlatOp
from graphopt.limits import MIB

Bound: TypeAlias = Literal["compute", "memory", "overhead"]

FRESH_PAGES_BYTES = 32 * MIB
"""From this size on, glibc maps new pages for each allocation and returns them afterwards."""

_UNKNOWN_EFFICIENCY = 0.5
# Below this, Eigen does not hand a kernel to its thread pool.
_NARROW_SECONDS = 25e-6
# Page faults contend for a lock, so more threads than these do not help.
_FAULTING_THREADS = 2
_MEASURED_IN_PLACE = frozenset(
    f"elementwise/{variant}"
    for variant in ("unary", "binary", "row", "column", "bias", "broadcast")
)
_COMPUTES = frozenset({"matmul", "conv", "depthwise", "grouped", "function", "softmax", "fourier"})


class Time(NamedTuple):
    seconds: float
    """Of all the kernel's runs."""
    bound: Bound
    is_narrow: bool = False
    """Whether it occupies one core, and leaves the others to other kernels."""


def kernel_times(kernels: list[Kernel], device: Device) -> dict[FlatOp, Time]:
    # Between two runs of a kernel, all the other weights of its loop or model pass the cache.
    footprints: Counter[int] = Counter()
    for kernel in kernels:
        footprints[kernel.op.repeats] += kernel.weight_bytes
    footprints[1] = footprints.total()
    return {k.op: _time(k, device, footprints[k.op.repeats]) for k in kernels}


def ideal_seconds(work: Work, dtype: str, device: Device) -> float:
    """What an efficiency of 1 means."""
    return device.dispatch_seconds + max(_roofs(work, dtype, device))


def warm_seconds(work: Work, dtype: str, device: Device) -> float:
    """One run, with the operands in whichever cache holds them."""
    plain = work.kernel.removeprefix("xla/")
    kinds = (work.kernel, plain, plain.partition("/")[0])
    known = (device.efficiency(kind, work.size) for kind in kinds)
    efficiency = next((e for e in known if e is not None), _UNKNOWN_EFFICIENCY)
    efficiency *= device.efficiency(precision_kind(work, dtype), ()) or 1
    return ideal_seconds(work, dtype, device) / efficiency


def precision_kind(work: Work, dtype: str) -> str:
    """Its efficiency is relative: how a precision fares against float32 on such kernels."""
    return f"{dtype}/{'products' if work.macs else 'arithmetic' if work.flops else 'movement'}"


def _roofs(work: Work, dtype: str, device: Device) -> tuple[float, float]:
    return work.flops / device.peak(dtype), work.bytes / device.bandwidth(work.bytes)


def _time(kernel: Kernel, device: Device, footprint: int) -> Time:
    op, work = kernel.op, kernel.work
    overhead = device.xla_launch_seconds if kernel.enters_xla else 0.0
    if work.kernel.endswith("bookkeeping"):
        if work.family != "xla" and op.type != "VarHandleOp":
            overhead += device.dispatch_seconds
        return Time(overhead * op.repeats, "overhead", is_narrow=True)
    overhead += device.launch_seconds
    dtype = op.output.dtype if op.outputs else "float32"
    running = warm_seconds(work, dtype, device)
    is_serial = work.kernel.startswith("matvec") or op.type == "ReadVariableOp"
    waiting = _waiting(kernel, device, footprint, 1 if is_serial else device.cores)
    compute, memory = _roofs(work, dtype, device)
    family = work.kernel.removeprefix("xla/").partition("/")[0]
    seconds = overhead + running + waiting
    bound: Bound = "memory"
    if 2 * (overhead + device.dispatch_seconds) > seconds:
        bound = "overhead"
    elif compute > memory + waiting or (family in _COMPUTES and running > 4 * (memory + waiting)):
        bound = "compute"
    return Time(seconds * op.repeats, bound, is_serial or seconds < _NARROW_SECONDS)


def _waiting(kernel: Kernel, device: Device, footprint: int, threads: int) -> float:
    """For memory that a kernel finds warm when it runs alone, but not inside a model."""
    work, seconds = kernel.work, 0.0
    slower = 1 / device.bandwidth(footprint) - 1 / device.bandwidth(work.bytes)
    seconds += kernel.weight_bytes * max(slower, 0)
    if kernel.new_bytes >= FRESH_PAGES_BYTES:
        seconds += (
            kernel.new_bytes * device.fault_seconds_per_byte / min(threads, _FAULTING_THREADS)
        )
    if kernel.new_bytes and work.kernel in _MEASURED_IN_PLACE:
        size, moved = (kernel.new_bytes / 4,), 2 * kernel.new_bytes
        apart, in_place = (
            warm_seconds(Work(f"elementwise/{variant}", size, bytes=moved), "float32", device)
            for variant in ("allocating", "unary")
        )
        seconds += max(apart - in_place, 0)
    return seconds
