"""One call of a model: its kernels, and what the runtime adds round them."""

from graphopt.cost.company import FRESH_PAGES_BYTES, kernel_times
from graphopt.cost.device import Device
from graphopt.cost.formulas import Work
from graphopt.cost.formulas.work import total_bytes
from graphopt.cost.kernels import plan
from graphopt.cost.memory import live_memory
from graphopt.cost.ops import FlatOp, FlatWorkload
from graphopt.cost.roofline import Time
from graphopt.cost.schedule import Schedule
from graphopt.limits import MIB

# Between calls, the allocator returns none, some or all of a large heap to the system.
_REFAULTED_SHARE = 1 / 3
_BRIEF_BYTES, _BRIEF_FLOPS = 4 * MIB, 1e7


class Call:
    """What no rate of the device changes, so that a fit can price it many times."""

    def __init__(self, workload: FlatWorkload, onednn: bool, in_session: bool = False) -> None:
        self.workload, self.in_session = workload, in_session
        self.kernels = plan(workload, onednn)
        self.schedule = Schedule(workload, {k.op for k in self.kernels if _is_brief(k.work)})
        unstored = {op for k in self.kernels for op in k.fused if op.cluster is not None}
        self.live_bytes = live_memory(workload, unstored)
        is_small = max(self.live_bytes.values()) <= FRESH_PAGES_BYTES
        heap = self.live_bytes if is_small else live_memory(workload, unstored, FRESH_PAGES_BYTES)
        self._refaulted = max(max(heap.values()) - FRESH_PAGES_BYTES, 0) * _REFAULTED_SHARE

    def fixed_seconds(self, device: Device) -> float:
        workload = self.workload
        variables = sum(op.type == "VarHandleOp" for op in workload.ops)
        call, variable, tensor = device.call_seconds, device.variable_seconds, device.tensor_seconds
        # Python's tensors own their memory, while a Session shares the caller's.
        copied = total_bytes(workload.passed)
        if self.in_session and device.session_seconds:
            (call, variable, tensor), copied = device.session_seconds, 0
        call += variables * variable + len(workload.passed) * tensor
        live = max(self.live_bytes.values())
        # A model that outgrows the caches pushes the runtime's own code out of them.
        footprint = live + sum(kernel.weight_bytes for kernel in self.kernels)
        evicted = max(1 - device.bandwidth(footprint) / device.bandwidth(0), 0)
        refaulted = 0 if device.has_onednn else self._refaulted  # Its pool keeps what it has.
        return (
            call * device.factor("call")
            + evicted * device.extra("call/cold")
            + copied / device.bandwidth(copied) * device.factor("copies")
            + refaulted * (device.refault_seconds_per_byte or device.fault_seconds_per_byte)
        )

    def times(self, device: Device) -> dict[FlatOp, Time]:
        return kernel_times(self.kernels, device)

    def seconds(self, device: Device) -> float:
        return self.fixed_seconds(device) + self.schedule.latency(self.times(device), device.cores)


def _is_brief(work: Work) -> bool:
    return work.bytes < _BRIEF_BYTES and work.flops < _BRIEF_FLOPS
