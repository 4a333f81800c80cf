"""The time of a kernel in a model, among others that take its caches and its threads."""

import math
from typing import NamedTuple

from graphopt.cost.device import Device
from graphopt.cost.formulas import Work
from graphopt.cost.kernels import Kernel
from graphopt.cost.ops import FlatOp
from graphopt.cost.roofline import Bound, Time, known_kind, lawful_seconds, roofs, warm_seconds
from graphopt.grouping import grouped
from graphopt.limits import MIB

FRESH_PAGES_BYTES = 32 * MIB
"""From this size on, glibc maps new pages for each allocation and returns them afterwards."""

# Below this, Eigen does not hand a kernel to its thread pool.
_NARROW_SECONDS = 25e-6
# Below this, the executor runs a kernel on the thread that made it ready, and wakes no other.
_INLINE_SECONDS = 3e-6
# A core is slower to wake the longer it has idled, up to about this long.
_DOZING_SECONDS = 200e-6
# What a kernel's code and bookkeeping take of the caches.
_KERNEL_STATE_BYTES = 8192
_OWN_CACHE_BYTES = 2 * MIB
_HALF_COLD_BYTES = 8 * MIB
# Page faults contend for a lock, so more threads than these do not help.
_FAULTING_THREADS = 2
_MEASURED_IN_PLACE = tuple(
    f"elementwise/{variant}"
    for variant in ("unary", "binary", "row", "column", "bias", "broadcast")
)
_COMPUTES = frozenset({"matmul", "conv", "depthwise", "grouped", "function", "softmax", "fourier"})


class _Company(NamedTuple):
    """What passes the caches between two runs of a kernel: the rest of its loop or its model."""

    weight_bytes: int
    coldness: float
    """From 0, where all of it stays in a core's own cache, to 1."""
    changes_threads: bool
    """Whether it is a loop with a kernel that the executor hands to another thread."""


def kernel_times(kernels: list[Kernel], device: Device) -> dict[FlatOp, Time]:
    def place(kernel: Kernel) -> tuple[str | None, bool]:
        return kernel.op.loop, kernel.op.is_backward

    times = {}
    for (loop, _), inside in grouped(kernels, place).items():
        group = kernels if loop is None else inside
        touched = sum(kernel.work.bytes + _KERNEL_STATE_BYTES for kernel in group)
        weights = sum(kernel.weight_bytes for kernel in group)
        changes = loop is not None and any(_is_handed_over(kernel, device) for kernel in inside)
        company, idle = _Company(weights, touched / (touched + _HALF_COLD_BYTES), changes), 0.0
        # A loop's step finds the thread pool as the step before has left it.
        for kernel in inside if loop is None else inside * 2:
            wakes = device.wake_ups(known_kind(kernel.work, device), kernel.work.size)
            time = times[kernel.op] = _time(kernel, device, company, wakes, idle)
            idle = (idle + time.seconds / max(kernel.op.repeats, 1)) * (1 - min(wakes, 1))
    return {kernel.op: times[kernel.op] for kernel in kernels}


def _time(kernel: Kernel, device: Device, company: _Company, wakes: float, idle: float) -> Time:
    """`idle` is how long the thread pool has had nothing to do."""
    op, work = kernel.op, kernel.work
    overhead = _launch(kernel, device, company) * kernel.xla_launches / max(op.repeats, 1)
    if work.kernel.endswith("bookkeeping"):
        overhead += _dispatch(kernel, device, company)
        return Time(overhead * op.repeats, "overhead", _share(kernel, device, company, 0))
    dtype = _dtype(kernel)
    alone, kind = warm_seconds(work, dtype, device), known_kind(work, device)
    dispatch, compute, memory = roofs(work, dtype, device)
    fixed = dispatch * device.laws.get(kind, [1])[0] / lawful_seconds(work, kind, dtype, device)
    running = alone * (1 - fixed) * device.factor(_cause(work))
    waiting = _waiting(kernel, device, company, running) + _allocating(kernel, device)
    if work.family == "xla" and _cause(work) != "xla/conv":
        fixed *= device.factor("xla/fixed")  # Its probe cannot tell this from the launch.
    overhead += device.launch_seconds + alone * fixed
    overhead += _disturbance(work, device, company, wakes, idle)
    if op.loop is not None and work.family != "xla":
        # The pool stays awake between a probe's copies, but not over the rest of a loop's step.
        overhead += min(wakes, 1) * device.extra("wake/loop")
    seconds = overhead + running + waiting

    family = work.kernel.removeprefix("xla/").partition("/")[0]
    bound: Bound = "memory"
    if 2 * overhead > seconds:
        bound = "overhead"
    elif compute > memory + waiting or (family in _COMPUTES and running > 4 * (memory + waiting)):
        bound = "compute"
    # While a kernel sets itself up, the other cores are free for another branch.
    share = _share(kernel, device, company, alone)
    share -= max(share - 1 / device.cores, 0) * overhead / seconds
    return Time(seconds * op.repeats, bound, share)


def _dtype(kernel: Kernel) -> str:
    return kernel.op.output.dtype if kernel.op.outputs else "float32"


def _is_handed_over(kernel: Kernel, device: Device) -> bool:
    work = kernel.work
    is_stock = work.family not in ("xla", "bookkeeping")
    return is_stock and warm_seconds(work, _dtype(kernel), device) >= _INLINE_SECONDS


def _share(kernel: Kernel, device: Device, company: _Company, alone: float) -> float:
    if alone < _INLINE_SECONDS:
        # Loops of inline kernels stay on one thread, unless a larger kernel parts them.
        parted = device.factor("parted") if company.changes_threads else 1
        return min(device.factor("inline share") * parted / device.cores, 1)
    measured = device.share(known_kind(kernel.work, device), kernel.work.size)
    if measured is None or kernel.op.type == "ReadVariableOp":
        return 1 / device.cores if _is_serial(kernel) or alone < _NARROW_SECONDS else 1
    return min(measured * device.factor("share"), 1)


def _is_serial(kernel: Kernel) -> bool:
    return kernel.work.family == "matvec" or kernel.op.type == "ReadVariableOp"


def _cause(work: Work) -> str:
    if work.family != "xla":
        return "products" if work.macs else "streams"
    if "grouped" in work.kernel:
        return "xla/grouped"
    return "xla/conv" if "conv" in work.kernel else "xla/products" if work.macs else "xla/streams"


def _launch(kernel: Kernel, device: Device, company: _Company) -> float:
    """Unlike its probe, a cluster in a model follows other kernels and takes many operands."""
    seconds = device.xla_launch_seconds + device.extra("xla/launch")
    seconds += company.coldness * device.extra("xla/launch/cold")
    return seconds + kernel.xla_operands * device.extra("xla/operand")


def _dispatch(kernel: Kernel, device: Device, company: _Company) -> float:
    if kernel.work.family == "xla":
        return device.extra("xla/step") * (kernel.op.repeats > 1)
    if kernel.op.type == "VarHandleOp":
        return 0.0  # It is among the costs of the call.
    warm = device.dispatch_seconds * device.factor("dispatch")
    return warm + company.coldness * device.extra("cold")


def _disturbance(work: Work, device: Device, company: _Company, wakes: float, idle: float) -> float:
    """Unlike a probe, a kernel in a model finds its code cold and the other threads asleep."""
    if work.family == "xla":
        return company.coldness * device.extra("xla/cold") + wakes * device.extra("xla/wake")
    pooled = min(wakes, 1)
    if work.macs:
        # A product that stays on one thread runs far less code.
        cold = pooled * device.extra("cold/products") + (1 - pooled) * device.extra("cold/serial")
        cold += wakes * device.extra("wake/products")
    else:
        cold = device.extra("cold/streams") + wakes * device.extra("wake/streams")
    cold += pooled * -math.expm1(-idle / _DOZING_SECONDS) * device.extra("wake/idle")
    return company.coldness * cold + wakes * device.extra("wake")


def _waiting(kernel: Kernel, device: Device, company: _Company, running: float) -> float:
    """For operands that a kernel finds warm when it runs alone."""
    work, prefix = kernel.work, "xla/" * (kernel.work.family == "xla")
    cause = f"{prefix}weights/vector" if "matvec" in work.kernel else "weights"
    fetched = kernel.weight_bytes * device.factor(cause)
    cold, warm = (fetched / device.bandwidth(size) for size in (company.weight_bytes, work.bytes))
    unhidden = math.sqrt(running**2 + max(cold**2 - warm**2, 0)) - running
    # The last kernel may have left its result with another core.
    distant = min(work.bytes - kernel.weight_bytes, _OWN_CACHE_BYTES) * company.coldness
    return unhidden + distant * device.extra(f"{prefix}distance")


def _allocating(kernel: Kernel, device: Device) -> float:
    seconds, new = 0.0, kernel.new_bytes
    if (mapped := _from_the_system(kernel, device)) >= FRESH_PAGES_BYTES:
        threads = 1 if _is_serial(kernel) else min(device.cores, _FAULTING_THREADS)
        seconds += mapped * device.fault_seconds_per_byte / threads
    if new and kernel.work.kernel.startswith(_MEASURED_IN_PLACE):
        apart, in_place = (
            warm_seconds(Work(kind, (new / 4,), new // 4, 2 * new), "float32", device)
            for kind in ("elementwise/allocating", "elementwise/unary")
        )
        seconds += max(apart - in_place, 0)
    return seconds


def _from_the_system(kernel: Kernel, device: Device) -> int:
    """The bytes that it asks glibc for. With oneDNN, tensors come from a pool instead."""
    if not device.has_onednn:
        return kernel.new_bytes
    # This one pads each weight to a square of vectors, in a buffer of its own.
    is_padded = kernel.work.kernel == "depthwise/filter-gradient/wide"
    return kernel.new_bytes * device.lanes**2 if is_padded else 0
