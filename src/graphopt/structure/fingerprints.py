"""Digests of what a model does outside its signatures: on loading, and in its saved functions."""

from collections.abc import Iterator, Mapping

import networkx as nx
import numpy as np

from graphopt.analysis.facts import Facts
from graphopt.display import printable
from graphopt.ir import Graph, Program, Signature
from graphopt.ir.interface import traces_of
from graphopt.structure.condensing import condensed, inputs_of, writes_of
from graphopt.structure.copying import Origin, function_copy, origin_of, plain_copy
from graphopt.structure.describing import ATTR, described, digest
from graphopt.structure.matching import VALUE, content_of


def loaded_values(program: Program, digests: Mapping[str, str]) -> dict[Origin, str]:
    """What a loader puts in each table, variable and asset's path."""
    setup = Signature("", {}, {}, (tuple(node.name for node in program.init_nodes),))
    graph = condensed(plain_copy(program, setup, None))
    assets = {name.partition(":")[0]: file for name, file in program.asset_tensors.items()}
    histories = _histories(graph, digests, assets)
    values: dict[Origin, str] = {("", printable(name)): file for name, file in assets.items()}
    for holder, writers in writes_of(graph).items():
        values[origin_of(graph.nodes[holder])] = _digest(sorted(histories[w] for w in writers))
    return values


def saved_functions(program: Program, digests: Mapping[str, str]) -> dict[str, frozenset[str]]:
    """The traces of each function of a loaded model, by its path, such as `encoder.__call__`."""
    facts, objects = Facts(program), program.meta.object_graph_def.nodes
    paths, files = _paths(program), [asset.filename for asset in program.meta.asset_file_def]

    def captured(index: int) -> object:
        saved = objects[index]
        if key := facts.variables.object_keys.get(index):
            return digests.get(printable(key))
        if saved.HasField("constant") and saved.constant.operation in program.main:
            return described(facts, program.main[saved.constant.operation], None).get(ATTR + VALUE)
        if saved.HasField("asset") and saved.asset.asset_file_def_index < len(files):
            return files[saved.asset.asset_file_def_index]
        return paths.get(index)

    def trace(function: Graph) -> str:
        bound = facts.variables.bound_objects(function)
        labels = [
            str(captured(bound[argument]) if argument in bound else (place, argument.output_dtypes))
            for place, argument in enumerate(function.arguments)
        ]
        graph = condensed(function_copy(facts, function, labels))
        return _digest(sorted(_histories(graph, digests, {}).values()))

    def traces(index: int) -> Iterator[str]:
        names = traces_of(objects[index])
        return (trace(program.functions[name]) for name in names if name in program.functions)

    return {path: found for index, path in paths.items() if (found := frozenset(traces(index)))}


def _paths(program: Program) -> dict[int, str]:
    """The shortest to each object, and of those the first by name. Signatures are left out."""
    objects = program.meta.object_graph_def.nodes
    paths, pending = {0: ""}, [0] if objects else []
    for parent in pending:
        if objects[parent].HasField("function"):  # Its children are its traces over again.
            continue
        for child in sorted(objects[parent].children, key=lambda child: child.local_name):
            if child.node_id not in paths and (parent, child.local_name) != (0, "signatures"):
                paths[child.node_id] = f"{paths[parent]}.{child.local_name}".removeprefix(".")
                pending.append(child.node_id)
    return {index: paths[index] for index in pending}


def _histories(
    graph: nx.MultiDiGraph, digests: Mapping[str, str], assets: Mapping[str, str]
) -> dict[str, str]:
    """For each node, one of what it does and of all that it reads, with the writes before it."""
    found: dict[str, str] = {}
    writers = writes_of(graph)

    def value_of(source: str) -> object:
        return found.get(source), sorted(found[w] for w in writers.get(source, ()) if w in found)

    for name in graph:
        sources = [(value_of(source), port) for source, port in inputs_of(graph, name).values()]
        content = sorted(content_of(graph, name, digests).items())
        found[name] = assets.get(name) or _digest((content, sources))
    return found


def _digest(value: object) -> str:
    return digest(np.array(repr(value), object))
