"""Which edges say more than "reads this value": they also order effects, or select a branch."""

import itertools
from collections.abc import Iterable
from enum import IntFlag
from functools import cached_property

from graphopt.analysis import op_kinds
from graphopt.analysis.effects import Effect, Effects
from graphopt.ir import Graph, Node
from graphopt.ir.traversal import ancestors, forward_predecessors, post_order


class After(IntFlag):
    NOTHING = 0
    READ = 1
    WRITE = 2
    GATE = 4
    """A v1 Switch or Enter, which decides whether and in which loop its descendants run."""


_AFTER_EFFECT = {Effect.NONE: After.NOTHING, Effect.READS: After.READ, Effect.WRITES: After.WRITE}


class Ordering:
    def __init__(self, graph: Graph, effects: Effects) -> None:
        self._graph = graph
        self._effects = effects
        self._after: dict[Node, int] = {}
        self._bits: dict[Node, tuple[int, int]] = {}
        self._numbers = itertools.count()

    def after(self, node: Node) -> After:
        """What the node is, or waits for."""
        for pending in post_order([node], forward_predecessors, self._after):
            flags = _AFTER_EFFECT[self._effects.of(pending)].value
            if pending.op in op_kinds.V1_CONTROL_FLOW:
                flags |= After.GATE.value
            for before in forward_predecessors(pending):
                flags |= self._after.get(before, 0)
            self._after[pending] = flags
        return After(self._after[node])

    def is_gated(self, node: Node) -> bool:
        return self._has_gates and After.GATE in self.after(node)

    def must_wait(self, later: Node, earlier: Node) -> bool:
        """Whether `later` has to run after `earlier` even when it no longer reads its value."""
        if not self._has_gates and not self._before_writes:
            return False
        after = self.after(earlier)
        return bool(after & (After.WRITE | After.GATE)) or (
            After.READ in after and later in self._before_writes
        )

    def is_implied(self, later: Node, earlier: Node, waited_for: Iterable[Node]) -> bool:
        """Whether waiting for `waited_for` already orders all that waiting for `earlier` would."""
        if self._has_gates:
            return False
        reads_matter = later in self._before_writes
        reads, writes = self._effects_before(earlier)
        for node in waited_for:
            covered_reads, covered_writes = self._effects_before(node)
            writes &= ~covered_writes
            # Edits keep the order of reads only for the nodes that come before a write.
            if node in self._before_writes:
                reads &= ~covered_reads
        return not writes and not (reads and reads_matter)

    def _effects_before(self, node: Node) -> tuple[int, int]:
        """The reads and the writes that the node is or waits for, as sets of bits."""
        for pending in post_order([node], forward_predecessors, self._bits):
            effect, reads, writes = self._effects.of(pending), 0, 0
            for before in forward_predecessors(pending):
                more_reads, more_writes = self._bits.get(before, (0, 0))
                reads, writes = reads | more_reads, writes | more_writes
            if effect is Effect.READS:
                reads |= 1 << next(self._numbers)
            elif effect is Effect.WRITES:
                writes |= 1 << next(self._numbers)
            self._bits[pending] = reads, writes
        return self._bits[node]

    def inherit(self, replacements: Iterable[Node], original: Node) -> None:
        if original in self._before_writes:
            self._before_writes.update(dict.fromkeys(replacements))

    @cached_property
    def _has_gates(self) -> bool:
        return bool(self._graph.find(*op_kinds.V1_CONTROL_FLOW))

    @cached_property
    def _before_writes(self) -> dict[Node, None]:
        return ancestors(node for node in self._graph if self._effects.of(node) is Effect.WRITES)
