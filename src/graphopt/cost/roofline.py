"""The time of a kernel: its kind's law over its efficiency at that shape, then a model's extras."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from graphopt.cost.device import Device
from graphopt.cost.formulas import Work
from graphopt.cost.kernels import Kernel
from graphopt.cost.ops import FlatOp
from graphopt.grouping import grouped
from graphopt.limits import MIB

Bound: TypeAlias = Literal["compute", "memory", "overhead"]

FRESH_PAGES_BYTES = 32 * MIB
"""From this size on, glibc maps new pages for each allocation and returns them afterwards."""

_UNKNOWN_EFFICIENCY = 0.5
# Below this, Eigen does not hand a kernel to its thread pool.
_NARROW_SECONDS = 25e-6
# Below this, the executor runs a kernel on the thread that made it ready, and wakes no other.
_INLINE_SECONDS = 3e-6
_KERNEL_STATE_BYTES = 8192
_COLD_BYTES = 8 * MIB
_OWN_CACHE_BYTES = 2 * MIB
# Page faults contend for a lock, so more threads than these do not help.
_FAULTING_THREADS = 2
_MEASURED_IN_PLACE = frozenset(
    f"elementwise/{variant}"
    for variant in "unary unary/relu unary/relu6 binary row column bias broadcast".split()  # noqa: SIM905
)
_COMPUTES = frozenset({"matmul", "conv", "depthwise", "grouped", "function", "softmax", "fourier"})


class Time(NamedTuple):
    seconds: float
    """Of all the kernel's runs."""
    bound: Bound
    share: float = 1.0
    """Of the machine, while it runs. Other kernels may use the rest."""


class _Company(NamedTuple):
    """What passes the caches between two runs of a kernel: the rest of its loop or its model."""

    weight_bytes: int
    coldness: float
    """From 0, where all of it stays in a core's own cache, to 1."""


def kernel_times(kernels: list[Kernel], device: Device) -> dict[FlatOp, Time]:
    groups = grouped(kernels, lambda kernel: kernel.op.repeats) | {1: kernels}
    companies = {}
    for repeats, group in groups.items():
        touched = sum(kernel.work.bytes + _KERNEL_STATE_BYTES for kernel in group)
        weights = sum(kernel.weight_bytes for kernel in group)
        companies[repeats] = _Company(weights, touched / (touched + _COLD_BYTES))
    return {k.op: _time(k, device, companies[k.op.repeats]) for k in kernels}


def roofs(work: Work, dtype: str, device: Device) -> tuple[float, float, float]:
    """The seconds of its dispatch, of its arithmetic at the peak rate, and of its traffic."""
    moving = work.bytes / device.bandwidth(work.bytes)
    return device.dispatch_seconds, work.flops / device.peak(dtype), moving


def lawful_seconds(work: Work, kind: str, dtype: str, device: Device) -> float:
    """What an efficiency of 1 means for that kind. Without a law, it is the plain roofline."""
    dispatch, compute, memory = terms = roofs(work, dtype, device)
    if kind not in device.laws:
        return dispatch + max(compute, memory)
    return sum(term * weight for term, weight in zip(terms, device.laws[kind], strict=True))


def warm_seconds(work: Work, dtype: str, device: Device) -> float:
    """One run on its own, with the operands in whichever cache holds them."""
    kind = _known_kind(work, device)
    efficiency = device.efficiency(kind, work.size) or _UNKNOWN_EFFICIENCY
    efficiency *= device.efficiency(precision_kind(work, dtype), ()) or 1
    return lawful_seconds(work, kind, dtype, device) / efficiency


def precision_kind(work: Work, dtype: str) -> str:
    """Its efficiency is relative: how a precision fares against float32 on such kernels."""
    return f"{dtype}/{'products' if work.macs else 'arithmetic' if work.flops else 'movement'}"


def _known_kind(work: Work, device: Device) -> str:
    kinds = (*_ever_wider(work.kernel), *_ever_wider(work.kernel.removeprefix("xla/")))
    return next((kind for kind in kinds if kind in device.efficiencies), work.kernel)


def _ever_wider(kind: str) -> Iterator[str]:
    while kind:
        yield kind
        kind = kind.rpartition("/")[0]


def _time(kernel: Kernel, device: Device, company: _Company) -> Time:
    op, work = kernel.op, kernel.work
    overhead = device.xla_launch_seconds * device.factor("xla/launch") * kernel.enters_xla
    inline_share = min(device.factor("inline share") / device.cores, 1)
    if work.kernel.endswith("bookkeeping"):
        overhead += _dispatch(kernel, device, company)
        return Time(overhead * op.repeats, "overhead", inline_share)
    dtype = op.output.dtype if op.outputs else "float32"
    alone, kind = warm_seconds(work, dtype, device), _known_kind(work, device)
    is_serial = work.kernel.startswith("matvec") or op.type == "ReadVariableOp"
    dispatch, compute, memory = roofs(work, dtype, device)
    lawful = lawful_seconds(work, kind, dtype, device)
    fixed = alone * dispatch * device.laws.get(kind, [1])[0] / lawful
    prefix = "xla/" * (work.family == "xla")
    running = (alone - fixed) * device.factor(_cause(work))
    waiting = _waiting(kernel, device, company, running, 1 if is_serial else device.cores)
    overhead += device.launch_seconds + fixed * device.factor(f"{prefix}fixed")
    overhead += _disturbance(kernel, device, company, device.wake_ups(kind, work.size))
    seconds = overhead + running + waiting

    family = work.kernel.removeprefix("xla/").partition("/")[0]
    bound: Bound = "memory"
    if 2 * overhead > seconds:
        bound = "overhead"
    elif compute > memory + waiting or (family in _COMPUTES and running > 4 * (memory + waiting)):
        bound = "compute"

    share = device.share(kind, work.size)
    if alone < _INLINE_SECONDS:
        share = inline_share
    elif share is None or op.type == "ReadVariableOp":
        share = 1 / device.cores if is_serial or seconds < _NARROW_SECONDS else 1
    else:
        share *= device.factor("share")
    return Time(seconds * op.repeats, bound, min(share, 1))


def _cause(work: Work) -> str:
    if work.family != "xla":
        return "products" if work.macs else "streams"
    if "grouped" in work.kernel:
        return "xla/grouped"
    return "xla/conv" if "conv" in work.kernel else "xla/products" if work.macs else "xla/streams"


def _dispatch(kernel: Kernel, device: Device, company: _Company) -> float:
    if kernel.work.family == "xla":
        return device.extra("xla/step") * (kernel.op.repeats > 1)
    if kernel.op.type == "VarHandleOp":
        return 0.0  # It is among the costs of the call.
    return device.dispatch_seconds * device.factor("dispatch") + company.coldness * device.extra(
        "cold"
    )


def _disturbance(kernel: Kernel, device: Device, company: _Company, wakes: float) -> float:
    """Unlike a probe, a kernel in a model finds its code cold and the other threads asleep."""
    if kernel.work.family == "xla":
        return company.coldness * device.extra("xla/cold") + wakes * device.extra("xla/wake")
    cold = device.extra("cold/products" if kernel.work.macs else "cold/streams")
    return company.coldness * (cold + wakes * device.extra("wake/cold")) + wakes * device.extra(
        "wake"
    )


def _waiting(
    kernel: Kernel, device: Device, company: _Company, running: float, threads: int
) -> float:
    """For memory that a kernel finds warm when it runs alone, but not inside a model."""
    work = kernel.work
    vector = "xla/weights/vector" if work.family == "xla" else "weights/vector"
    fetching = kernel.weight_bytes * device.factor(vector if "matvec" in work.kernel else "weights")
    cold, warm = (fetching / device.bandwidth(size) for size in (company.weight_bytes, work.bytes))
    # Arithmetic hides part of it.
    seconds = math.sqrt(running**2 + max(cold**2 - warm**2, 0)) - running
    # The last kernel may have left the operands with another core.
    distant = min(work.bytes - kernel.weight_bytes, _OWN_CACHE_BYTES) * company.coldness
    seconds += distant * device.extra("xla/distance" if work.family == "xla" else "distance")
    if kernel.new_bytes >= FRESH_PAGES_BYTES:
        seconds += (
            kernel.new_bytes * device.fault_seconds_per_byte / min(threads, _FAULTING_THREADS)
        )
    if kernel.new_bytes and work.kernel in _MEASURED_IN_PLACE:
        size, moved = (kernel.new_bytes / 4,), 2 * kernel.new_bytes
        apart, in_place = (
            warm_seconds(
                Work(f"elementwise/{variant}", size, int(size[0]), moved), "float32", device
            )
            for variant in ("allocating", "unary")
        )
        seconds += max(apart - in_place, 0)
    return seconds
