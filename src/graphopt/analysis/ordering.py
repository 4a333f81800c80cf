"""Which edges say more than "reads this value": they also order effects, or select a branch."""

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

    def inherit(self, replacements: Iterable[Node], original: Node) -> None:
        if original in self._before_writes:
            self._before_writes.update(dict.fromkeys(replacements))

    @cached_property
    def _has_gates(self) -> bool:
        return bool(self._graph.find(*op_kinds.V1_CONTROL_FLOW))

    @cached_property
    def _before_writes(self) -> dict[Node, None]:
        return ancestors(node for node in self._graph if self._effects.of(node) is Effect.WRITES)
