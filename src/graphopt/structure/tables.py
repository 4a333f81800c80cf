"""What a loader fills each table with."""

from collections.abc import Hashable, Iterator

import networkx as nx

from graphopt.ir import Program, Signature
from graphopt.ir.traversal import reachable
from graphopt.structure.condensing import condensed, inputs_of
from graphopt.structure.copying import plain_copy
from graphopt.structure.describing import ATTR
from graphopt.structure.matching import VALUE


def table_contents(program: Program) -> dict[str, Hashable]:
    """By the table's node in a plain copy. The wiring, which exports change, is left out."""
    setup = Signature("", {}, {}, (tuple(node.name for node in program.init_nodes),))
    graph = condensed(plain_copy(program, setup, None))
    assets = {name.partition(":")[0]: file for name, file in program.asset_tensors.items()}

    def values(name: str) -> frozenset[str]:
        behind = reachable([name], lambda each: () if each in assets else _sources(graph, each))
        found = (assets.get(each) or graph.nodes[each].get(ATTR + VALUE) for each in behind)
        return frozenset(filter(None, found))

    contents: dict[str, frozenset[Hashable]] = {}
    for name, data in graph.nodes(data=True):
        table, *given = [source for source, _ in inputs_of(graph, name).values()] or [name]
        if given and "Table" in graph.nodes[table]["op"]:
            attributes = frozenset(item for item in data.items() if item[0].startswith(ATTR))
            filling = attributes, tuple(map(values, given))
            contents[table] = contents.get(table, frozenset()) | {filling}
    return dict(contents)


def _sources(graph: nx.MultiDiGraph, name: str) -> Iterator[str]:
    """An asset's path reaches a table through a variable."""
    yield from (source for source, _ in inputs_of(graph, name).values())
    if graph.nodes[name]["op"] == "VarHandleOp":
        yield from (r for r in graph.succ[name] if graph.nodes[r]["op"] == "AssignVariableOp")
