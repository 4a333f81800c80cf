"""The time of a kernel: the roofline, over the kernel's efficiency at that shape."""

from collections import Counter
from typing import Literal, NamedTuple, TypeAlias

from graphopt.cost.device import Device
from graphopt.cost.formulas import Work
from graphopt.cost.kernels import Kernel
from graphopt.cost.ops import Op
from graphopt.limits import MIB

Bound: TypeAlias = Literal["compute", "memory", "overhead"]

FRESH_PAGES_BYTES = 32 * MIB
"""From this size on, glibc maps new pages for each allocation and returns them afterwards."""

_UNKNOWN_EFFICIENCY = 0.5
_COMPUTES = frozenset({"matmul", "conv", "depthwise", "grouped", "function", "softmax", "fourier"})


class Time(NamedTuple):
    seconds: float
    """Of all the kernel's runs."""
    bound: Bound


def kernel_times(kernels: list[Kernel], device: Device) -> dict[Op, Time]:
    # Between two runs of a kernel, all the other weights of its loop or model pass the cache.
    footprints: Counter[int] = Counter()
    for kernel in kernels:
        footprints[kernel.op.repeats] += kernel.weight_bytes
    footprints[1] = footprints.total()
    return {k.op: _time(k, device, footprints[k.op.repeats]) for k in kernels}


def ideal_seconds(work: Work, dtype: str, device: Device) -> float:
    """What an efficiency of 1 means."""
    return device.dispatch_seconds + max(_roofs(work, dtype, device))


def precision_of(op: Op) -> str:
    return op.outputs[0].dtype if op.outputs else "float32"


def _roofs(work: Work, dtype: str, device: Device) -> tuple[float, float]:
    return work.flops / device.peak(dtype), work.bytes / device.bandwidth(work.bytes)


def _time(kernel: Kernel, device: Device, footprint: int) -> Time:
    work, dtype = kernel.work, precision_of(kernel.op)
    overhead = device.xla_launch_seconds if kernel.enters_xla else 0.0
    if work.kernel.endswith("bookkeeping"):
        overhead += device.dispatch_seconds if work.family != "xla" else 0.0
        return Time(overhead * kernel.op.repeats, "overhead")
    seconds = _warm_seconds(work, dtype, device) + overhead
    waiting = 0.0
    if footprint > work.bytes:
        slower = 1 / device.bandwidth(footprint) - 1 / device.bandwidth(work.bytes)
        waiting += kernel.weight_bytes * max(slower, 0)
    if kernel.new_bytes >= FRESH_PAGES_BYTES:
        waiting += kernel.new_bytes * device.fault_seconds_per_byte
    compute, memory = _roofs(work, dtype, device)
    family = work.kernel.removeprefix("xla/").partition("/")[0]
    bound: Bound = "memory"
    if overhead + device.dispatch_seconds > max(compute, memory + waiting):
        bound = "overhead"
    elif compute > memory + waiting or (family in _COMPUTES and seconds > 4 * (memory + waiting)):
        bound = "compute"
    return Time((seconds + waiting) * kernel.op.repeats, bound)


def _warm_seconds(work: Work, dtype: str, device: Device) -> float:
    plain = work.kernel.removeprefix("xla/")
    kinds = (work.kernel, plain, plain.partition("/")[0])
    known = (device.efficiency(kind, work.size) for kind in kinds)
    efficiency = next((e for e in known if e is not None), _UNKNOWN_EFFICIENCY)
    if dtype != "float32":
        # A relative figure: how this precision fares against float32 on such kernels.
        group = "products" if work.macs else "elementwise" if work.flops else ""
        efficiency *= device.efficiency(f"{dtype}/{group}", ()) or 1
    return ideal_seconds(work, dtype, device) / efficiency
