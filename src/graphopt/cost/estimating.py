"""From a program to its estimate."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import SMALL, Fact
from graphopt.cost import grappler, memory
from graphopt.cost.backward import with_backward
from graphopt.cost.calls import Call
from graphopt.cost.device import Device
from graphopt.cost.formulas import FORMULAS, work_of
from graphopt.cost.formulas.work import BOOKKEEPING, traffic
from graphopt.cost.ops import FlatOp, FlatWorkload
from graphopt.cost.profiles import find_device
from graphopt.cost.results import Estimate, OpCost, TimeModel, Uncounted
from graphopt.cost.roofline import Time
from graphopt.cost.schedule import Schedule
from graphopt.cost.scopes import scope_of
from graphopt.cost.unrolling import unroll
from graphopt.ir import Program, Signature

# What the runtime's own scaffolding consists of. It counts in the totals, but is not listed.
_UNLISTED = op_kinds.VARIABLES | {"Const", "Placeholder"}
_GUESS_MATTERS_BYTES = 1024


def parameter_count(program: Program, signature: Signature) -> int:
    return sum(tensor.elements for tensor in memory.weights(unroll(program, signature, {})))


def estimate_program(
    program: Program,
    signature: Signature,
    inputs: Mapping[str, Sequence[int] | np.ndarray],
    device: Device | None = None,
    *,
    train: bool = False,
    time_model: TimeModel = "roofline",
    trips: int | None = None,
    in_session: bool = False,
) -> Estimate:
    """`inputs` holds a shape or an array for each input key. The device defaults to this machine.

    `in_session` prices it as called in a Session instead of from `tf.saved_model.load`.
    """
    device = device or find_device()
    workload = workload_of(program, signature, inputs, trips, train)
    hosts: dict[FlatOp, FlatOp] = {}
    if time_model == "grappler":
        counts = {op: grappler.count(op) for op in workload.ops}
        times = {op: grappler.time(count, device) for op, count in counts.items()}
        sizes = {op: (count.operations, count.bytes) for op, count in counts.items()}
        fixed, schedule, live = 0.0, Schedule(workload), memory.live_memory(workload, set())
    else:
        call = Call(workload, device.has_onednn, in_session)
        times, fixed = call.times(device), call.fixed_seconds(device)
        schedule, live = call.schedule, call.live_bytes
        hosts = {op: kernel.op for kernel in call.kernels for op in kernel.fused}
        moved = {kernel.op: kernel.work.bytes for kernel in call.kernels}
        sizes = {
            op: (op.repeats * (work_of(op) or BOOKKEEPING).flops, op.repeats * moved.get(op, 0))
            for op in (*times, *hosts)
        }
    weights = memory.weights(workload)
    return Estimate(
        device,
        time_model,
        shapes={key: shape_of(given) for key, given in inputs.items()},
        train=train,
        ops=[
            _row(op, *sizes[op], times, hosts.get(op), live[op])
            for op in workload.ops
            if op in sizes and op.type not in _UNLISTED
        ],
        parameters=sum(tensor.elements for tensor in weights),
        parameter_bytes=sum(tensor.bytes for tensor in weights),
        peak_memory_bytes=max(live.values()),
        predicted_seconds=fixed + schedule.latency(times, device.cores),
        work_seconds=fixed + sum(time.seconds for time in times.values()),
        critical_path_seconds=fixed + schedule.critical_path_seconds(times),
        uncounted=[
            gap for op in workload.ops if not op.is_folded and (gap := _gap(op, time_model))
        ],
        assumptions=list(workload.assumptions),
        in_session=in_session,
    )


def workload_of(
    program: Program,
    signature: Signature,
    inputs: Mapping[str, Sequence[int] | np.ndarray],
    trips: int | None = None,
    train: bool = False,
) -> FlatWorkload:
    workload = unroll(program, signature, {k: _fact(v) for k, v in inputs.items()}, trips)
    return with_backward(workload) if train else workload


def shape_of(given: Sequence[int] | np.ndarray) -> tuple[int, ...]:
    return given.shape if isinstance(given, np.ndarray) else tuple(given)


def _fact(given: Sequence[int] | np.ndarray) -> Fact:
    if not isinstance(given, np.ndarray):
        return Fact(tuple(given))
    is_tracked = given.size <= SMALL and given.dtype.kind in "biuf" and given.ndim <= 1
    return Fact.of_array(given) if is_tracked else Fact(given.shape)


def _row(
    op: FlatOp, flops: int, moved: int, times: Mapping[FlatOp, Time], host: FlatOp | None, live: int
) -> OpCost:
    time = times[op] if host is None else Time(0.0, times.get(host, Time(0, "memory")).bound)
    return OpCost(
        op.name,
        op.type,
        scope_of(op.name),
        op.output.shape if op.outputs else (),
        op.repeats,
        op.repeats * (work_of(op) or BOOKKEEPING).macs,
        flops,
        moved,
        time.seconds,
        time.bound,
        fused_into=host.name if host else None,
        cluster=op.cluster and op.cluster.rpartition("#")[0],
        is_backward=op.is_backward,
        live_bytes=live,
    )


def _gap(op: FlatOp, time_model: TimeModel) -> Uncounted | None:
    work = work_of(op)
    is_guessed = any(tensor.is_guessed for tensor in (*op.inputs, *op.outputs))
    if time_model == "grappler" and op.type in grappler.NOT_MIRRORED:
        reason = "Grappler's formula for it is not mirrored; only its bytes are counted."
    elif work is None and op.type not in FORMULAS:
        reason = "There is no formula for it; only its bytes are counted."
    elif work is None or (is_guessed and work.family != "bookkeeping" and _could_matter(op)):
        reason = "A shape is not known before the run; unknown sizes count as 1."
    else:
        return None
    return Uncounted(op.name, op.type, reason)


def _could_matter(op: FlatOp) -> bool:
    """Arithmetic on a few indices of unknown number changes no total."""
    is_indexing = all(t.dtype in ("int32", "int64", "bool") for t in (*op.inputs, *op.outputs))
    return not is_indexing or traffic(op) > _GUESS_MATTERS_BYTES
