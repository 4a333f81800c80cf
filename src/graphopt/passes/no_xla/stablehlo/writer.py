"""Adds the nodes of a translation: each once, in its usual form, with a CPU kernel behind it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.compilability import kernel_gap
from graphopt.analysis.fact import Dim, Entry, Fact
from graphopt.analysis.facts import Scope
from graphopt.ir import Graph, Node, Value, types
from graphopt.ir.traversal import ancestors
from graphopt.passes.no_xla.stablehlo import idioms
from graphopt.passes.no_xla.stablehlo.sizes import Algebra, Amount, Formula
from graphopt.rewriting import Rewriter
from graphopt.rewriting.building import Operand, Size
from graphopt.rewriting.outlining import is_literal
from graphopt.rewriting.patterns import Match
from graphopt.tfapi.registries import has_cpu_kernel

_WIDER = op_kinds.by_op(
    {"int32": "bool int8 int16 uint8 uint16", "int64": "uint32", "float32": "float16 bfloat16"}
)
# In 16 bits a sum stalls once its terms fall below its last digit, and a large window can hang.
_POOR_IN_HALF = ("Sum", "Cumsum", op_kinds.DEPTHWISE)


class Writer(Rewriter):
    def __init__(self, rw: Rewriter) -> None:
        """It stages its nodes among those of `rw`."""
        super().__init__(rw.context, rw.root, Match())
        self.added = rw.added
        self.algebra = Algebra()
        self.outer: Writer | None = None
        self._capture: Callable[[Value], Value] = lambda value: value
        self._nodes: dict[Hashable, Node] = {}

    def enter(self, function: Graph, outer: Writer, capture: Callable[[Value], Value]) -> None:
        """Write a loop's or a branch's function. `capture` passes it a value from outside."""
        self.graph, self.added, self._nodes = function, [], {}
        self.scope = Scope(self.scope.facts, function, ())
        self.outer, self._capture, self.algebra = outer, capture, outer.algebra.nested()

    def local(self, value: Value) -> Value:
        """As this function sees it."""
        if self.outer is None or value.node.graph is self.graph:
            return value
        if is_literal(value.node):
            return self.const(value.node.attr("value"))
        return self._capture(self.outer.local(value))

    def fact(self, value: Value) -> Fact:
        if self.outer is None or value.node.graph is self.graph:
            return self.scope.of(value)
        return self.outer.fact(value)

    def op(self, op: str, *operands: Operand, **attrs: Any) -> Value:
        node = self.node(op, *operands, **attrs)
        if isinstance(narrow := node.attr("T"), str) and narrow in _WIDER:
            is_poor = narrow in types.FLOATS and op.startswith(_POOR_IN_HALF)
            if is_poor or not has_cpu_kernel(op, node.attr):
                return self._widened(node, narrow, operands, attrs)
        is_fixed = all(value.node.op == "Const" for value in node.inputs)
        if is_fixed and (known := self.fact(node.output()).small) is not None:
            return self.const(known)
        return idioms.usual_form(self, node)

    def _widened(
        self, node: Node, narrow: str, operands: Sequence[Operand], attrs: Mapping[str, Any]
    ) -> Value:
        def wide(operand: Operand) -> Operand:
            if isinstance(operand, Value):
                return self.cast(operand, _WIDER[narrow])
            return (
                [self.cast(v, _WIDER[narrow]) for v in operand]
                if type(operand) is list
                else operand
            )

        definition = node.op_def
        assert definition is not None
        pairs = zip(definition.input_arg, operands, strict=True)
        result = self.op(
            node.op, *(wide(x) if a.type_attr == "T" else x for a, x in pairs), **attrs
        )
        return self.cast(result, node.output().dtype or narrow)

    def _add(self, op: str, inputs: Sequence[Value], attrs: Mapping[str, Any]) -> Node:
        inputs = list(map(self.local, inputs))
        key = op, tuple(inputs), *((name, _hashable(attrs[name])) for name in sorted(attrs))
        if key not in self._nodes:
            self._nodes[key] = super()._add(op, inputs, attrs)
        return self._nodes[key]

    def require_kernels(self, ends: Sequence[Node] = ()) -> None:
        """For the new nodes that the `ends` need, or that are left in a function."""
        needed = ancestors(ends or self.graph.results)
        for node in (node for node in self.added if node in needed):
            gap = None if calls.runs_function(node) else kernel_gap(node, has_cpu_kernel)
            self.require(gap is None, f"TensorFlow has no CPU kernel for {node.op}{gap}")

    def amounts(self, value: Value) -> list[Amount]:
        """Its sizes."""
        self.rank(value)
        return [self._amount(size, value, a) for a, size in enumerate(self.fact(value).sizes or ())]

    def _amount(self, size: Entry, value: Value, axis: int) -> Amount:
        if isinstance(size, int):
            return size
        # Another graph's tensor, or one that a rule has replaced, cannot be asked its size.
        is_at_hand = size is not None and self._sees(size.value.node)
        return self.algebra.plainest(
            self.algebra.symbol(size if size and is_at_hand else Dim(value, axis))
        )

    def _sees(self, node: Node) -> bool:
        if self.outer is not None:
            return node in self.graph or self.outer._sees(node)
        return node in self.graph and not self.context.ordering(self.graph).is_gated(node)

    def sizes(self, value: Value) -> list[Size]:
        """Equal sizes are the same Value."""
        return list(map(self.size, self.amounts(value)))

    def size(self, amount: Amount) -> Size:
        amount = self.algebra.plainest(amount)
        return amount if isinstance(amount, int) else self._computed(amount, "int32")

    def scalar(self, amount: Amount, dtype: str) -> Value:
        amount = self.algebra.plainest(amount)
        if isinstance(amount, int):
            return self.const(wrapped(amount, dtype), dtype)
        return self._computed(amount, dtype)

    def _computed(self, formula: Formula, dtype: str) -> Value:
        """As far outside any loop as it can be."""
        if self.outer is not None and not self.owns(formula):
            return self.outer._computed(formula, dtype)
        total = None
        for symbols, factor in sorted(formula.terms, key=lambda term: term[1] < 0):
            subtracts = total is not None and factor < 0
            parts = [self.cast(self._symbol(symbol), dtype) for symbol in symbols]
            parts.append(self.scalar(-factor if subtracts else factor, dtype))
            term = reduce(lambda a, b: self.op("Mul", a, b), parts)
            total = term if total is None else self.op("Sub" if subtracts else "AddV2", total, term)
        assert total is not None
        return total

    def owns(self, amount: Amount) -> bool:
        """Whether it depends on a value of this very function."""
        symbols = () if isinstance(amount, int) else amount.symbols
        sources = (self.algebra.sources[symbol] for symbol in symbols)
        return any((s.value if isinstance(s, Dim) else s).node.graph is self.graph for s in sources)

    def _symbol(self, symbol: int) -> Value:
        source = self.algebra.sources[symbol]
        if not isinstance(source, Dim):
            return source
        if self.outer is not None and source.value.node.graph is not self.graph:
            return self.outer._symbol(symbol)
        return self.size_of(source.value, source.axis)


def wrapped(number: int, dtype: str) -> int:
    """As that signed type holds it."""
    half = -int(np.iinfo(dtype).min)
    return (number + half) % (2 * half) - half


def _hashable(attr: Any) -> Hashable:
    if isinstance(attr, np.ndarray):
        return attr.shape, attr.item() if attr.dtype == object else attr.tobytes()
    return repr(attr)
