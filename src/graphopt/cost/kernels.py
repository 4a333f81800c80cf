"""The kernels that TensorFlow launches for a workload, after its own fusions and XLA's."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from graphopt.analysis import op_kinds
from graphopt.cost.formulas import Work, movement, work_of
from graphopt.cost.formulas.convolutions import expanded_gradient
from graphopt.cost.formulas.work import BOOKKEEPING, total_bytes, traffic
from graphopt.cost.fusions import Fusions, is_neutral
from graphopt.cost.ops import FlatOp, FlatWorkload, Origin, Tensor
from graphopt.grouping import grouped

_SPARSE_ACCESS = ("ResourceGather", "ResourceScatter")
_XLA_FUSES = frozenset({"elementwise", "function", "move", "normalise", "gather", "bookkeeping"})
_SCALAR_BYTES = 256
# oneDNN looks up a primitive and wakes its threads for these, however small they are.
_NEVER_FREE = frozenset({"matmul", "matvec", "conv", "depthwise", "softmax", "transpose"})


@dataclass
class Kernel:
    op: FlatOp
    """The op that the time is charged to."""
    work: Work
    fused: list[FlatOp] = field(default_factory=list)
    weight_bytes: int = 0
    """Of `work.bytes`, those that have left the cache if the model's weights do not fit in it."""
    new_bytes: int = 0
    """Memory that it allocates, where it cannot overwrite an input."""
    xla_launches: int = 0
    """A cluster's are charged to its first kernel."""
    xla_operands: int = 0
    """The tensors and variables that each launch hands over."""


def plan(workload: FlatWorkload, onednn: bool) -> list[Kernel]:
    return _Planner(workload, onednn).kernels()


class _Planner:
    def __init__(self, workload: FlatWorkload, onednn: bool) -> None:
        self._ops = [op for op in workload.ops if not op.is_folded]
        self._clusters = grouped(workload.ops, lambda op: op.cluster)
        self._fusions = Fusions(workload, onednn)
        self._readers, self._fetched = self._fusions.readers, self._fusions.fetched
        reading = (op for op in self._ops if op.type not in op_kinds.SHAPE_QUERIES)
        self._last_reader = {t.buffer: op for op in reading for t in op.inputs}
        self._copied_on_read = {
            op.inputs[0].buffer
            for op in self._ops
            if op.type.startswith(_SPARSE_ACCESS) and op.cluster is None
        }
        self._work = {op: work_of(op) or _unknown(op) for op in self._ops}

    def kernels(self) -> list[Kernel]:
        found: dict[FlatOp, Kernel] = {}
        absorbed: set[FlatOp] = set()
        for op in self._ops:
            if op not in absorbed and op.cluster is None:
                found[op] = self._stock_kernel(op)
                absorbed.update(found[op].fused)
        found.update(self._compiled_kernels())
        return [found[op] for op in self._ops if op in found and op not in absorbed]

    def _stock_kernel(self, op: FlatOp) -> Kernel:
        work = self._work[op]
        if op.type == "ReadVariableOp" and op.inputs[0].buffer in self._copied_on_read:
            # After one sparse access, each dense read of a variable copies all of it.
            work = movement.copy(op)
        elif is_neutral(op) or (work.bytes <= _SCALAR_BYTES and work.family not in _NEVER_FREE):
            work = BOOKKEEPING
        kernel = Kernel(op, work, xla_launches=op.repeats * op.type.startswith("XlaDynamic"))
        if work is BOOKKEEPING:
            return kernel
        kernel.weight_bytes = _weight_bytes(op, op.inputs, work)
        if not self._overwrites_input(op, work):
            kernel.new_bytes = total_bytes(t for t in op.outputs if op.type != "TensorListSetItem")
        if work.family != "grouped":
            kernel.fused = self._fusions.claim(op)
            kernel.work = replace(work, kernel=_variant(kernel))
        return kernel

    def _overwrites_input(self, op: FlatOp, work: Work) -> bool:
        return work.family in ("elementwise", "function", "softmax", "normalise") and any(
            tensor.bytes == op.output.bytes
            and tensor.origin is Origin.INPUT
            and self._last_reader[tensor.buffer] is op
            for tensor in op.inputs
            if op.outputs
        )

    def _compiled_kernels(self) -> dict[FlatOp, Kernel]:
        """XLA computes a cheap op inside the loop of its readers, and never stores it."""
        kernels: dict[FlatOp, Kernel] = {}
        host: dict[FlatOp, Kernel] = {}
        for op in reversed([op for op in self._ops if op.cluster is not None]):
            work = self._work[op]
            readers = [r for t in op.outputs for r in self._readers.get(t, [])]
            hosts = {id(h): h for r in readers if (h := host.get(r)) and r.cluster == op.cluster}
            stays_inside = all(r.cluster == op.cluster and r in host for r in readers)
            is_stored = not stays_inside or any(t in self._fetched for t in op.outputs)
            is_cheap = len(hosts) == 1 or (hosts and work.flops == 0)
            if work.family in _XLA_FUSES and is_cheap and not is_stored:
                host[op] = next(iter(hosts.values()))
                host[op].fused.append(op)
            else:
                kernels[op] = Kernel(op, work)
                if work.family in _XLA_FUSES - {"bookkeeping"} or work.family == "reduce":
                    host[op] = kernels[op]
        uncharged = dict(self._clusters)
        for kernel in reversed(kernels.values()):
            self._as_compiled(kernel, kernel.op in host)
            if cluster := uncharged.pop(kernel.op.cluster, None):
                kernel.xla_launches = min(op.repeats for op in cluster)
                kernel.xla_operands = _operands(cluster)
        return kernels

    def _as_compiled(self, kernel: Kernel, is_loop: bool) -> None:
        op, work = kernel.op, kernel.work
        members = {op, *kernel.fused}
        read = {t for member in members for t in member.inputs if t.producer not in members}
        if is_loop:
            flops = sum(self._work[member].flops for member in members)
            spanned = op.inputs if work.family == "reduce" or not op.outputs else op.outputs
            count = max([1, *(tensor.elements for tensor in spanned)])
            moved = sum(min(t.bytes, 8 * count) for t in read) + total_bytes(op.outputs)
            name = "xla/reduce" if work.family == "reduce" else "xla/loop"
            work = Work(name, (count, max(flops / count, 1)), flops, moved)
        elif work.family == "depthwise":
            name = work.kernel.replace("depthwise", "xla/grouped")
            work = replace(work, kernel=name, size=(*work.size, 1))
        else:
            work = replace(work, kernel=f"xla/{work.kernel}")
        if work.kernel.startswith("xla/grouped/filter-gradient"):
            work = expanded_gradient(op, work)
        if work.bytes <= _SCALAR_BYTES:
            work = Work("xla/bookkeeping")
        kernel.work, kernel.weight_bytes = work, _weight_bytes(op, read, work)


def _operands(cluster: list[FlatOp]) -> int:
    members = set(cluster)
    return len({t for op in cluster for t in op.inputs if t.producer not in members})


def _unknown(op: FlatOp) -> Work:
    return Work("move/copy", (max(traffic(op) // 8, 1),), bytes=traffic(op))


def _weight_bytes(op: FlatOp, inputs: Iterable[Tensor], work: Work) -> int:
    """An activation that was kept for the backward pass has waited as long as a weight."""

    def has_waited(tensor: Tensor) -> bool:
        is_kept = op.is_backward and not (tensor.producer and tensor.producer.is_backward)
        return is_kept or tensor.origin is not Origin.INPUT

    return min(total_bytes(filter(has_waited, inputs)), work.bytes)


def _variant(kernel: Kernel) -> str:
    """Its kind, given what it has fused and whether it can keep its weights in its own layout."""
    op, kind = kernel.op, kernel.work.kernel
    if op.type == "Sigmoid" and kernel.fused:
        return "function/sigmoid/swish"
    if not kernel.work.macs or len(op.inputs) < 2 or "Backprop" in op.type:
        return kind
    if op.in_function and kind in ("matmul", "matvec"):
        return f"{kind}/function"
    weights = op.inputs[1]
    if weights.producer in kernel.fused:
        plain = kind.replace("/transposed", "")
        stem = "matmul/batched" if "batched" in kind else kernel.work.family
        kind = plain.replace(stem, f"{stem}/transposed") if plain == kind else plain
    if op.type == "MatMul" and any(other.type != "Transpose" for other in kernel.fused):
        kind += "/fused"
    return f"{kind}/frozen" if weights.origin is Origin.CONSTANT else kind
