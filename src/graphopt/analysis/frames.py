"""The loops of v1 graphs, which are cycles between Enter and Exit nodes."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphopt.analysis import op_kinds
from graphopt.analysis.facts import Scope
from graphopt.analysis.loops import conjuncts, rising_sides, step_between
from graphopt.grouping import grouped
from graphopt.ir import Graph, Node, Value
from graphopt.ir.traversal import (
    BACK_EDGE_OPS,
    behind_identities,
    forward_predecessors,
    topological_order,
)


class FrameVariable(NamedTuple):
    enter: Node
    merge: Node
    in_body: Value
    next_value: Value


@dataclass(frozen=True)
class Frame:
    path: tuple[str, ...]
    """The names of the frames around it, then its own."""
    nodes: list[Node]
    """In topological order, without those of inner loops."""
    inner_nodes: list[Node]
    variables: list[FrameVariable]
    condition: Node

    def trips(self, scope: Scope) -> list[int | None]:
        """For each part of the condition, the steps that it allows, where the graph tells."""
        return [self._trips(scope, term) for term in conjuncts(self.condition.inputs[0])]

    def runs_once(self, scope: Scope) -> bool:
        """Whether the condition is sure to hold for the first values."""
        for term in conjuncts(self.condition.inputs[0]):
            sides = rising_sides(term) if term.op in op_kinds.INEQUALITIES else []
            starts = [self._course(scope, side)[0] for side in sides] or [None]
            if None in starts or not starts[0] < starts[1]:
                return False
        return True

    def _trips(self, scope: Scope, term: Node) -> int | None:
        if term.op not in op_kinds.INEQUALITIES:
            return None
        (low, rise), (high, drift) = (self._course(scope, side) for side in rising_sides(term))
        if None in (low, rise, high, drift) or rise <= drift or not math.isfinite(high - low):
            return None
        steps = (high - low) / (rise - drift)
        return max(int(math.floor(steps) + 1 if term.op.endswith("Equal") else math.ceil(steps)), 0)

    def _course(self, scope: Scope, value: Value) -> tuple[Any, Any]:
        """A scalar's first value, and what each step adds."""
        for enter, merge, in_body, later in self.variables:
            if merge is value.node:
                step = 0 if later == in_body else step_between(scope, in_body, later)
                return scope.of(enter.output()).number, step
        return scope.of(value).number, 0


def v1_nesting(graph: Graph) -> dict[Node, tuple[str, ...]]:
    """For each node, the v1 loops that its outputs lie in, by name and outermost first.

    An empty name stands for a branch.
    """
    nesting: dict[Node, tuple[str, ...]] = {}
    for node in topological_order(graph):
        path = max((nesting[p] for p in forward_predecessors(node)), key=len, default=())
        op = node.op.removeprefix("Ref")
        if op in ("Enter", "Switch", "_SwitchN"):
            path += (node.attr("frame_name", ""),)
        elif op == "Exit":
            path = path[: max((depth for depth, name in enumerate(path) if name), default=0)]
        elif op == "Merge" and not any(v.node.op in BACK_EDGE_OPS for v in node.inputs):
            path = path[:-1] if path[-1:] == ("",) else path
        nesting[node] = path
    return nesting


def frames_in(graph: Graph) -> list[Frame]:
    """Inner loops come first. A frame that is not built in the usual way is left out."""
    if not graph.find(*op_kinds.ENTERS):
        return []
    nesting = v1_nesting(graph)

    def path_of(node: Node) -> tuple[str, ...]:
        return tuple(filter(None, nesting[node.inputs[0].node if "Exit" in node.op else node]))

    members, frames = grouped(nesting, path_of), []
    for path, nodes in members.items():
        conditions = [node for node in nodes if node.op == "LoopCond"]
        if path and len(conditions) == 1 and (variables := _variables(conditions[0])):
            inner = [n for p, ns in members.items() if p[: len(path)] == path != p for n in ns]
            frames.append(Frame(path, nodes, inner, variables, conditions[0]))
    return sorted(frames, key=lambda frame: -len(frame.path))


def _variables(condition: Node) -> list[FrameVariable]:
    variables = []
    for switch in condition.output().readers:
        merge = switch.inputs[0].node
        sources = sorted((v.node for v in merge.inputs), key=lambda n: n.op in BACK_EDGE_OPS)
        ops = [node.op for node in (switch, merge, *sources)]
        if ops == ["Switch", "Merge", "Enter", "NextIteration"]:
            next_value = behind_identities(sources[1].inputs[0])
            variables.append(FrameVariable(sources[0], merge, switch.output(1), next_value))
    return variables
