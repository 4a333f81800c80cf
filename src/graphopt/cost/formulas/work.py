"""What a formula says about one run of an op."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from graphopt.analysis import op_kinds
from graphopt.cost.ops import FlatOp, Tensor


@dataclass(frozen=True)
class Work:
    kernel: str
    """The kind of kernel, as `family` or `family/variant`. Devices know their efficiency by it."""
    size: tuple[float, ...] = ()
    """The sizes that the kernel's efficiency depends on."""
    flops: int = 0
    bytes: int = 0
    macs: int = 0
    waste: tuple[int, int] = (0, 0)
    """The flops and bytes that this kind adds on a CPU. They count where it was calibrated."""

    @property
    def family(self) -> str:
        return self.kernel.partition("/")[0]


BOOKKEEPING = Work("bookkeeping")
"""An op that touches no data, and costs only its dispatch."""

FORMULAS: dict[str, Callable[[FlatOp], Work]] = {}
formula = op_kinds.filing_in(FORMULAS)


def total_bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.bytes for tensor in tensors)


def traffic(op: FlatOp) -> int:
    """Each input read once, and each output written once."""
    return total_bytes(op.inputs) + total_bytes(op.outputs)


def one_pass(op: FlatOp, kernel: str, over: Tensor, flops_each: int, *sizes: float) -> Work:
    """The same arithmetic for each element of `over`, whose number is the kernel's first size."""
    return Work(kernel, (over.elements, *sizes), flops_each * over.elements, traffic(op))


def runs(sizes: Iterable[int], labels: Iterable[object]) -> list[tuple[object, int]]:
    """Merge neighbouring axes that have the same label, as kernels do, and drop those of size 1."""
    merged: list[tuple[object, int]] = []
    for size, label in zip(sizes, labels, strict=True):
        if size != 1 and merged and merged[-1][0] == label:
            merged[-1] = (label, merged[-1][1] * size)
        elif size != 1:
            merged.append((label, size))
    return merged
