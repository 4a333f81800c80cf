"""The weights that a call reads, and the memory that is alive at each of its ops."""

import math
from collections import Counter
from itertools import accumulate

from graphopt.analysis import op_kinds
from graphopt.cost.ops import FlatOp, FlatWorkload, Origin, Tensor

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


def live_memory(
    workload: FlatWorkload, unstored: set[FlatOp], below: float = math.inf
) -> dict[FlatOp | None, int]:
    """The bytes of inputs and activations alive at each op, one at a time. None is the start.

    Only the tensors of fewer bytes than `below` count.
    """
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
        if not is_stored and source not in unstored and buffer.bytes < below:
            size = buffer.bytes * copies.get(buffer, 1)
            change[born.get(buffer, -1)] += size
            change[end + 1] -= size
    totals = accumulate(change[index] for index in range(-1, len(ops)))
    return dict(zip([None, *ops], totals, strict=True))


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
