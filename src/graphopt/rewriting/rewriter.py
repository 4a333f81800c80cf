"""A rule's view of the graph: questions about values, and staged edits."""

from collections.abc import Sequence
from typing import NoReturn, TypeVar

import numpy as np

from graphopt.analysis.fact import Dim, Entry, Fact
from graphopt.analysis.failures import cannot_fail
from graphopt.errors import PassError
from graphopt.ir import Node, Shape, Value, types
from graphopt.rewriting.building import Builder
from graphopt.rewriting.context import PassContext
from graphopt.rewriting.patterns import Match

T = TypeVar("T")


class DeclinedError(Exception):
    """The match is the rule's business, but cannot be rewritten. The message says why."""


class Rewriter(Builder):
    """New nodes are staged: they stay only if the rule returns and every guard agrees."""

    def __init__(self, context: PassContext, root: Node, match: Match) -> None:
        super().__init__(root)
        self.context = context
        self.root = root
        self.matched = dict.fromkeys(match.nodes)
        self.exclusive = [node for node in match.nodes if node not in match.shared]
        self.replacements: dict[Node, list[Value]] = {}
        self.weights_read: dict[Value, np.ndarray] = {}
        self.bakes_variables = False
        self.scope = context.facts.scope(root.graph)

    def decline(self, reason: str) -> NoReturn:
        raise DeclinedError(reason)

    def require(self, condition: object, reason: str) -> None:
        if not condition:
            self.decline(reason)

    def known(self, value: T | None, reason: str) -> T:
        """Declines where there is no value."""
        if value is None:
            self.decline(reason)
        return value

    def absorb(self, *nodes: Node, shared: bool = False) -> None:
        """Declare nodes that the rule found by itself, so that the guards cover them too."""
        self.matched.update(dict.fromkeys(nodes))
        if not shared:
            self.exclusive += nodes

    def replace(self, node: Node, outputs: Value | Sequence[Value]) -> None:
        """Replace another node along with the root."""
        self.matched[node] = None
        self.replacements[node] = [outputs] if isinstance(outputs, Value) else list(outputs)

    def fact(self, value: Value) -> Fact:
        return self.scope.of(value)

    def shape(self, value: Value) -> Shape:
        return self.fact(value).shape

    def rank(self, value: Value) -> int:
        return len(self.known(self.shape(value), f"the rank of {value.name} is not known"))

    def static_dim(self, value: Value, axis: int) -> int:
        rank, shape = self.rank(value), self.shape(value) or ()
        size = shape[axis] if -rank <= axis < rank else None
        return self.known(size, f"axis {axis} of {value.name} has no fixed size")

    def static_shape(self, value: Value) -> tuple[int, ...]:
        shape = self.shape(value)
        if shape is None or None in shape:
            self.decline(f"{value.name} has no fixed shape: {types.format_shape(shape)}")
        return tuple(size for size in shape if size is not None)

    def sizes(self, value: Value) -> list[int | Value]:
        """Each size as a number where it is fixed, and as an int32 scalar where it is not."""
        self.rank(value)
        return [
            size if isinstance(size, int) else self._dynamic_size(size, value, axis)
            for axis, size in enumerate(self.fact(value).sizes or ())
        ]

    def _dynamic_size(self, size: Entry, value: Value, axis: int) -> Value:
        # Asking the earliest tensor of that size leaves later ones free to be fused or removed.
        if isinstance(size, Dim) and size.value.node in self.graph:
            is_gated = self.context.ordering(self.graph).is_gated(value.node)
            if size.value.node not in self.matched and not is_gated:
                return self.size_of(size.value, size.axis)
        return self.size_of(value, axis)

    def cannot_fail(self, node: Node) -> bool:
        """Whether it accepts every input that can reach it."""
        return cannot_fail(self.scope, node)

    def constant(self, value: Value) -> np.ndarray | None:
        """The value, if the graph alone decides it."""
        known = self.fact(value).constant
        return None if known is None else known.array

    def is_weight(self, value: Value) -> bool:
        """Whether `weight` can tell the value. Asking reads nothing from the checkpoint."""
        return self.context.weights.is_weight(value)

    def weight(self, value: Value) -> np.ndarray | None:
        """The value of a constant, a variable that the model never writes, or pure ops on those."""
        self._check_use()
        array = self.context.weights.computed(value)
        if array is not None:
            self.weights_read[value] = array
            self.bakes_variables |= self.context.weights.reads_variable(value)
        return array

    def fixed_weight(self, value: Value, reason: str = "") -> np.ndarray:
        """As `weight`, but declines any other value."""
        return self.known(self.weight(value), reason or f"{value.node.name} is not a fixed weight")

    def variable(self, key: str) -> np.ndarray:
        """The value of a checkpoint entry. Declines one that the model may write."""
        self._check_use()
        self.require(self.context.weights.is_fixed(key), "the model may write the variable")
        self.bakes_variables = True
        return self.context.program.weights[key]

    def _check_use(self) -> None:
        if self.context.report.use != "inference":
            raise PassError("Only a pass whose use is `inference` may bake in a variable's value.")

    def roll_back(self) -> None:
        for node in self.added:
            if node in self.graph:
                self.graph.remove(node)
