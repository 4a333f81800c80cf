"""The branches that keep a model's compiled form for the shapes that it was timed on."""

import json
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from graphopt.analysis import calls, op_kinds
from graphopt.ir import Graph, Node, Program, Signature

Sizes: TypeAlias = dict[str, tuple[int, ...]]
"""One call's shapes, by input."""

_MARK = "_timed_shapes"


def mark(branch: Node, shapes: list[Sizes]) -> None:
    branch.set_attr(_MARK, json.dumps(shapes))


def timed_arms(program: Program) -> list[Graph]:
    return [calls.bodies(program, node)[0] for node in _marked(program.graphs)]


def timed_shapes(program: Program, signature: Signature) -> list[Sizes]:
    """The calls of the signature that run other code than the rest do."""
    call_graph = calls.CallGraph(program)
    run = call_graph.signature_nodes(signature)
    branches = [
        *(node for node in run if _MARK in node.attrs),
        *_marked(call_graph.functions_of(run)),
    ]
    return [
        {name: tuple(shape) for name, shape in sizes.items()}
        for branch in branches
        for sizes in json.loads(branch.attr(_MARK))
        if sizes.keys() <= signature.inputs.keys()
    ]


def _marked(graphs: Iterable[Graph]) -> Iterator[Node]:
    return (n for graph in graphs for n in graph.find(*op_kinds.BRANCHES) if _MARK in n.attrs)
