"""What follows from the order of the ops: live memory and the critical path."""

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate

from graphopt.analysis import op_kinds
from graphopt.cost.ops import FlatOp, FlatWorkload, Origin, Tensor
from graphopt.cost.roofline import Time

# Beside variables, a constant up to this size is part of the arithmetic, not a parameter.
_SMALL_CONSTANT = 64
_NOT_PARAMETERS = frozenset({"int32", "int64", "uint32", "uint64", "bool", "string"})


def weights(workload: FlatWorkload) -> list[Tensor]:
    """The variables that the call reads, and the constants that stand in for variables."""
    read = {tensor for op in workload.ops for tensor in op.inputs} | set(workload.outputs)
    stored = [
        op
        for op in workload.ops
        if op.type in op_kinds.VARIABLES or (op.type == "Const" and op.output.shape)
        if op.output in read and op.output.dtype not in _NOT_PARAMETERS
    ]
    limit = _SMALL_CONSTANT if any(op.type != "Const" for op in stored) else 0
    # A function that is called twice holds its constants once.
    unique = {op.node: op for op in stored if op.type != "Const" or op.output.elements > limit}
    return [op.output for op in unique.values()]


def live_memory(workload: FlatWorkload, unstored: set[FlatOp]) -> dict[FlatOp | None, int]:
    """The bytes of inputs and activations alive at each op, one at a time. None is the start."""
    ops = _weights_just_in_time(workload.ops)
    last_read: dict[Tensor, int] = {}
    copies: dict[Tensor, int] = {}
    loop_ends = _loop_ends(ops)
    for index, op in enumerate(ops):
        for tensor in (*op.outputs, *op.inputs):
            buffer, source = tensor.buffer, tensor.buffer.producer
            made = source.repeats if source else 1
            last_read[buffer] = loop_ends[index] if op.repeats > made else index
            if op.is_backward and source and not source.is_backward and not buffer.is_handle:
                copies[buffer] = made  # Each iteration's value is kept for its gradient.
    last_read.update((tensor.buffer, len(ops)) for tensor in workload.outputs)
    born = {tensor: index for index, op in enumerate(ops) for tensor in op.outputs}
    change: Counter[int] = Counter()
    for buffer, end in last_read.items():
        source = buffer.producer
        is_stored = buffer.origin is Origin.CONSTANT or (
            source and source.type in op_kinds.VARIABLES
        )
        if not is_stored and source not in unstored:
            size = buffer.bytes * copies.get(buffer, 1)
            change[born.get(buffer, -1)] += size
            change[end + 1] -= size
    totals = accumulate(change[index] for index in range(-1, len(ops)))
    return dict(zip([None, *ops], totals, strict=True))


def critical_path(workload: FlatWorkload, times: Mapping[FlatOp, Time]) -> list[FlatOp]:
    """The longest chain of dependent ops. A loop's iterations follow one another."""
    finished: dict[FlatOp | None, float] = {None: 0.0}
    before: dict[FlatOp, FlatOp | None] = {}
    for op in workload.ops:
        sources = [tensor.producer for tensor in op.inputs if tensor.producer in finished]
        before[op] = max(sources, key=finished.__getitem__, default=None)
        finished[op] = finished[before[op]] + (times[op].seconds if op in times else 0.0)
    path, last = [], max(finished, key=finished.__getitem__)
    while last is not None:
        path.append(last)
        last = before[last]
    return [op for op in path if op in times]


def latency(times: Mapping[FlatOp, Time], path: list[FlatOp], cores: int) -> float:
    """Kernels that use every core take turns. Narrow ones overlap, unless they form a chain."""
    wide = sum(time.seconds for time in times.values() if not time.is_narrow)
    narrow = sum(time.seconds for time in times.values() if time.is_narrow)
    chained = sum(times[op].seconds for op in path if times[op].is_narrow)
    return wide + chained + (narrow - chained) / cores


def _weights_just_in_time(ops: list[FlatOp]) -> list[FlatOp]:
    """A file may list all its weight arithmetic first, which says nothing about memory."""
    first_use: dict[FlatOp | None, int] = {}
    position = {}
    for index, op in reversed(list(enumerate(ops))):
        waits = bool(op.outputs) and op.output.origin is not Origin.INPUT
        position[op] = first_use.get(op, index) if waits else index
        for tensor in op.inputs:
            first_use[tensor.producer] = min(first_use.get(tensor.producer, len(ops)), position[op])
    return sorted(ops, key=position.__getitem__)


def _loop_ends(ops: list[FlatOp]) -> list[int]:
    """For each op, the last of the repeated ops that follow it without a break."""
    ends = list(range(len(ops)))
    for index in reversed(range(len(ops) - 1)):
        if ops[index + 1].repeats > 1:
            ends[index] = ends[index + 1]
    return ends
