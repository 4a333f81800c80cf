"""Follows each TensorList through writes, loops, branches and calls."""

from dataclasses import dataclass

import networkx as nx

from graphopt.analysis import calls, op_kinds
from graphopt.ir import ARGUMENT, RESULT, Node, Value
from graphopt.rewriting import PassContext

_SOURCES = op_kinds.ops("TensorListReserve TensorListFromTensor")
LOWERED_OPS = _SOURCES | op_kinds.ops(
    "TensorListGetItem TensorListSetItem TensorListStack TensorListLength"
)
_PASSES_ON = op_kinds.FUNCTIONAL | {"Identity", ARGUMENT, RESULT}


@dataclass(frozen=True)
class Family:
    """Values that have to change type together."""

    values: list[Value]
    operations: list[Node]
    escape: str | None
    """Why not all that uses the list can be changed."""

    @property
    def is_contained(self) -> bool:
        return self.escape is None

    @property
    def obstacle(self) -> str | None:
        """Why it cannot be a tensor of fixed length."""
        for node in self.operations:
            if node.op not in LOWERED_OPS:
                return f"the list meets {node.op}"
            if node.attr("resize_if_index_out_of_bounds"):
                return "the list grows as it is written, and not by one item in each step of a loop"
        return self.escape

    @property
    def sources(self) -> list[Node]:
        return [node for node in self.operations if node.op in _SOURCES | {"EmptyTensorList"}]


def find_families(context: PassContext) -> list[Family]:
    links, crossings = nx.Graph(), context.facts.calls.crossings
    order: dict[Value, int] = {}
    for graph in context.graphs:
        for node in graph:
            for value in node.outputs:
                if value.dtype == "variant":
                    order[value] = len(order)
                    links.add_node(value)
            is_kept = node.op in ("Identity", "TensorListSetItem", "TensorListPushBack")
            for slot, value in enumerate(node.inputs):
                same = node.outputs if is_kept and not slot else crossings.get((node, slot), ())
                links.add_edges_from((value, other) for other in same if value.dtype == "variant")
    families = []
    for component in nx.connected_components(links):
        values = sorted(component, key=lambda value: order.get(value, -1))
        nodes = {node: None for value in values for node in (value.node, *value.readers)}
        operations = [node for node in nodes if "TensorList" in node.op]
        families.append(Family(values, operations, _escape(context, values, list(nodes))))
    return [family for family in families if family.sources]


def _escape(context: PassContext, values: list[Value], nodes: list[Node]) -> str | None:
    call_graph = context.facts.calls
    for node in nodes:
        if node.op not in _PASSES_ON and "TensorList" not in node.op:
            return f"the list meets {node.op}"
        if node.op in op_kinds.FUNCTIONAL and not calls.bodies(context.program, node):
            return "the list enters a function that cannot be read"
        if node.op in (ARGUMENT, RESULT) and (
            node.graph in call_graph.exposed
            or any(site.op not in op_kinds.FUNCTIONAL for site in call_graph.callers[node.graph])
        ):
            return "the list is part of an exported function's interface"
        if "TensorList" in node.op and context.ordering(node.graph).is_gated(node):
            return "the list lies in v1 control flow"
    if any(value.node.name in value.node.graph.pinned for value in values):
        return "the list is fetched by name"
    dtypes = {node.attr("element_dtype") for node in nodes if "TensorList" in node.op} - {None}
    if len(dtypes) != 1 or not dtypes.isdisjoint(("variant", "string", "resource")):
        return "the list's items are not numbers of one type"
    return None
