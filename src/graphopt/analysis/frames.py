"""The loops of v1 graphs, which are cycles between Enter and Exit nodes."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from graphopt.analysis import op_kinds
from graphopt.analysis.variables import behind_identities
from graphopt.ir import Graph, Node, Value
from graphopt.ir.traversal import BACK_EDGE_OPS, forward_predecessors, topological_order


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


def frames_in(graph: Graph) -> list[Frame]:
    """Inner loops come first. A frame that is not built in the usual way is left out."""
    if not graph.find(*op_kinds.ENTERS):
        return []
    paths: dict[Node, tuple[str, ...]] = {}
    members = defaultdict(list)
    for node in topological_order(graph):
        path = max((paths.get(p, ()) for p in forward_predecessors(node)), key=len, default=())
        if node.op in op_kinds.ENTERS:
            path += (node.attr("frame_name"),)
        members[path].append(node)
        paths[node] = path[:-1] if node.op in ("Exit", "RefExit") else path
    frames = []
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
        if [node.op for node in (switch, merge, *sources)] == [
            "Switch",
            "Merge",
            "Enter",
            "NextIteration",
        ]:
            next_value = behind_identities(sources[1].inputs[0])
            variables.append(FrameVariable(sources[0], merge, switch.output(1), next_value))
    return variables
