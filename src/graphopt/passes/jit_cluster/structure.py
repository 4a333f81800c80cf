"""Hashes that tell when two pieces of a graph have the same structure."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from graphopt.analysis import calls
from graphopt.analysis.evaluate import DESCRIPTIVE_ATTRS, attr_key, public_attrs
from graphopt.analysis.facts import Facts
from graphopt.ir import Graph, Node, Value, types
from graphopt.ir.traversal import topological_order
from graphopt.rewriting.outlining import Piece

_KEY_LENGTH = 8


class Hasher:
    """Ignores the names of nodes and, unless `exact`, whatever training may change."""

    def __init__(self, facts: Facts, exact: bool) -> None:
        self._facts = facts
        self._exact = exact
        self._functions: dict[Graph, str] = {}

    def of(self, piece: Piece) -> str:
        inputs = piece.inputs
        shapes = [(v.dtype, f.shape, f.handle and f.handle.shape) for v, f in self._known(inputs)]
        results = [fact.shape for _, fact in self._known(piece.outputs)]
        digest = _digest([shapes, results, self._wiring(piece.nodes, inputs, piece.outputs)])
        return digest if self._exact else digest[:_KEY_LENGTH]

    def _known(self, values: Iterable[Value]) -> list[tuple[Value, Any]]:
        return [(value, self._facts.of(value)) for value in values]

    def _wiring(self, nodes: Sequence[Node], inputs: list[Value], outputs: list[Value]) -> str:
        labels: dict[Node, int] = {node: index for index, node in enumerate(nodes)}
        positions = {value: index for index, value in enumerate(inputs)}

        def label(value: Value) -> object:
            if value in positions:
                return positions[value]
            node = value.node
            return (labels[node], value.port) if node in labels else self._op(node)

        described = [
            (
                self._op(node),
                [label(value) for value in node.inputs],
                sorted(labels[before] for before in node.control_inputs if before in labels),
            )
            for node in nodes
        ]
        return _digest([described, [label(value) for value in outputs]])

    def _op(self, node: Node) -> object:
        functions = calls.bodies(self._facts.program, node)
        if self._exact:
            return node.op, node.device, attr_key(node, node.attrs.keys() - DESCRIPTIVE_ATTRS)
        attrs: list[object] = []
        for name, attr in sorted(public_attrs(node).items()):
            if attr.HasField("tensor") and node.output().dtype not in types.INDEX_TYPES:
                attrs.append(types.shape_from_proto(attr.tensor.tensor_shape))
            elif not functions or name in ("T", "Tin", "Tout"):
                attrs += attr_key(node, [name])
        return node.op if not functions else [self._function(f) for f in functions], attrs

    def _function(self, function: Graph) -> str:
        if function not in self._functions:
            arguments = [node.output() for node in function.arguments]
            self._functions[function] = self._wiring(topological_order(function), arguments, [])
        return self._functions[function]


def _digest(description: object) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()
