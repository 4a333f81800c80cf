"""Walks a module's operations, and looks each up in the table of translations."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from graphopt.analysis import op_kinds
from graphopt.ir import Graph, Node, Value
from graphopt.passes.no_xla.stablehlo import folding
from graphopt.passes.no_xla.stablehlo.module import Operation, Region, Slot
from graphopt.passes.no_xla.stablehlo.sizes import Amount
from graphopt.passes.no_xla.stablehlo.tensors import Layout, Tensor, TensorWriter
from graphopt.rewriting import Rewriter
from graphopt.rewriting.rewriter import DeclinedError

Result: TypeAlias = Tensor | Value
Translation: TypeAlias = Callable[..., Result | Sequence[Result]]
"""It takes the Translator, the Operation and a Tensor for each operand."""

TRANSLATIONS: dict[str, Translation] = {}
translates = op_kinds.filing_in(TRANSLATIONS)
# What a function of scalars may hold, if it is to be applied to whole tensors.
ON_ELEMENTS = {"constant", "func.call", "broadcast_in_dim", "reshape"}


class _NamedError(DeclinedError):
    """It names the operation already."""


class Translator(TensorWriter):
    def __init__(self, rw: Rewriter) -> None:
        super().__init__(rw)
        self.functions: Mapping[str, Region] = {}
        self.checks: list[Node] = []
        self.bodies: list[Graph] = []
        """The functions that it has added to the program."""
        self.comparisons: dict[Value, tuple[str, Amount, Amount]] = {}
        self.counts: set[Value] = set()
        """The vectors that hold 0, 1, 2 and so on."""
        self._known: dict[Slot, Tensor] = {}
        self._open: list[Region] = []
        self.is_on_elements = False

    def inner(self, function: Graph, capture: Callable[[Value], Value]) -> Translator:
        nested = copy.copy(self)
        nested.enter(function, self, capture)
        return nested

    def run(self, region: Region, arguments: Sequence[Tensor]) -> list[Tensor]:
        self.require(not any(region is other for other in self._open), "it calls itself")
        self._open.append(region)
        self._known.update(zip(region.arguments, arguments, strict=True))
        outer = self.prefix
        for op in region.operations:
            self.prefix = outer if not op.layer or op.layer in outer else f"{outer}/{op.layer}"
            try:
                self._known.update(zip(op.results, self._translated(op), strict=True))
            except _NamedError:
                raise
            except DeclinedError as reason:
                raise _NamedError(f"{_name_of(op)} is not lowered: {reason}") from reason
        self.prefix = outer
        self._open.pop()
        return [self._known[slot] for slot in region.results]

    def on_elements(self, region: Region, operands: Sequence[Value]) -> list[Value]:
        """A function of scalars, for each element of the operands, which broadcast."""
        before, self.is_on_elements = self.is_on_elements, True
        results = self.run(region, [Tensor(v.dtype or "invalid", (), v) for v in operands])
        self.is_on_elements = before
        return [self.stored(result).value or self.full(result) for result in results]

    def result(
        self, op: Operation, value: Value, layout: Layout | None = None, port: int = 0
    ) -> Tensor:
        shape = op.results[port].shape
        layout = range(len(shape)) if layout is None else layout
        return self.tensor(
            self.declared(value, [1 if a is None else shape[a] for a in layout]), layout
        )

    def listed(self, x: Tensor) -> list[Amount]:
        """The elements of a short integer tensor."""
        if (entries := folding.entries_of(self, x)) is not None:
            return list(entries.flat)
        flat = self.reshape(self.full(x), [-1])
        parts = self.node("Unpack", flat, num=self.static_dim(flat, 0)).outputs
        return [self.algebra.symbol(part) for part in parts]

    def numbers(self, x: Tensor) -> list[int]:
        found = [self.algebra.plainest(amount) for amount in self.listed(x)]
        fixed = [amount for amount in found if isinstance(amount, int)]
        self.require(fixed == found, "its sizes are not fixed")
        return fixed

    def _translated(self, op: Operation) -> Sequence[Tensor]:
        translation = TRANSLATIONS.get(op.name)
        if translation is None:
            raise _NamedError(f"{_name_of(op)} is not lowered")
        for slot in op.results:
            self.require(slot.is_tensor, f"TensorFlow's ops do not take {slot.type}")
        operands = [self._known[slot] for slot in op.operands]
        if self.is_on_elements:
            is_scalar = not any(slot.shape for slot in op.results)
            self.require(op.name in ON_ELEMENTS and is_scalar, "it is inside a function of scalars")
        elif (folded := folding.folded(self, op, operands)) is not None:
            return [folded]
        elif op.results and all(0 in slot.shape and None not in slot.shape for slot in op.results):
            shapes = [(slot.type, tuple(size or 0 for size in slot.shape)) for slot in op.results]
            return [Tensor(dtype, sizes, self.const(0, dtype)) for dtype, sizes in shapes]
        found = translation(self, op, *operands)
        results = [found] if isinstance(found, Tensor | Value) else found
        return [
            each if isinstance(each, Tensor) else self.result(op, each, port=port)
            for port, each in enumerate(results)
        ]


def _name_of(op: Operation) -> str:
    name = op.name if "." in op.name else f"stablehlo.{op.name}"
    return f"{name} @{op.attrs['call_target_name']}" if op.name == "custom_call" else name
