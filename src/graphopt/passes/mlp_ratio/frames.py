"""The program unfolded into one frame for each way in which a function is reached.

An export holds several traces of a layer, and one function may serve several layers. Frames let
an axis be followed through all of them without inlining any.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from graphopt.analysis import calls
from graphopt.analysis.facts import Scope
from graphopt.errors import InputError
from graphopt.ir import Graph, Node, Shape, Value
from graphopt.limits import MAX_INLINED_NODES
from graphopt.rewriting import PassContext


@dataclass(eq=False)
class CallFrame:
    scope: Scope
    parent: CallFrame | None = None
    call: Node | None = None
    """The call, branch or loop of the parent that runs this frame."""
    is_served: bool = False
    children: dict[Node, list[CallFrame]] = field(default_factory=dict)

    @property
    def graph(self) -> Graph:
        return self.scope.graph

    @property
    def path(self) -> tuple[Node, ...]:
        return (*self.parent.path, self.call) if self.parent and self.call else ()


class Spot(NamedTuple):
    frame: CallFrame
    value: Value

    @property
    def shape(self) -> Shape:
        return self.frame.scope.of(self.value).content_shape


class Frames:
    """`roots` are the main graph and the functions that a loader may call directly."""

    def __init__(self, context: PassContext) -> None:
        facts, program = context.facts, context.program
        self._served = context.served_nodes
        self.main = CallFrame(facts.scope(program.main), is_served=True)
        entered = [
            function
            for function in program.functions.values()
            if function in facts.calls.exposed
            or any(function not in calls.bodies(program, n) for n in facts.calls.callers[function])
        ]
        self.roots = [self.main, *(CallFrame(facts.from_outside(function)) for function in entered)]
        self.of_graph: dict[Graph, list[CallFrame]] = {}
        self.all = list(self.roots)  # Parents come before their children.
        size = 0
        for frame in self.all:
            self.of_graph.setdefault(frame.graph, []).append(frame)
            if (size := size + len(frame.graph)) > 4 * MAX_INLINED_NODES:
                raise InputError(
                    "The model's calls expand to too many nodes for mlp-ratio. Export it with "
                    "fewer traced functions."
                )
            for call in calls.call_sites(program, frame.graph):
                is_served = self.serves(frame, call)
                inner = [
                    CallFrame(scope, frame, call, is_served) for scope in frame.scope.enter(call)
                ]
                frame.children[call] = inner
                self.all += inner

    def serves(self, frame: CallFrame, node: Node) -> bool:
        """Whether a signature runs the node."""
        return node in self._served if frame is self.main else frame.is_served

    def served(self, *ops: str) -> Iterator[tuple[CallFrame, Node]]:
        for frame in self.all:
            yield from ((frame, n) for n in frame.graph.find(*ops) if self.serves(frame, n))
