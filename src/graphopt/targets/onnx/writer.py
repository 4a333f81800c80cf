"""Builds one ONNX graph, or the body of a loop or branch inside one."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from graphopt.ir import Shape, types
from graphopt.ir.traversal import post_order
from graphopt.tfapi.lazy import LazyModule

# The catalogue of passes imports this module, and must work where ONNX does not import.
onnx, helper, numpy_helper = map(LazyModule, ("onnx", "onnx.helper", "onnx.numpy_helper"))


class Writer:
    def __init__(self, parent: Writer | None = None) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        # Shared by all graphs of a model: names are global, and weights live in the outermost.
        self._names: set[str] = parent._names if parent else set()
        self._numbers: Iterator[int] = parent._numbers if parent else itertools.count(1)
        self.weights: dict[Hashable, tuple[str, np.ndarray]] = parent.weights if parent else {}

    def name(self, wanted: str) -> str:
        name = wanted
        while name in self._names:
            name = f"{wanted}_{next(self._numbers)}"
        self._names.add(name)
        return name

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = self.name(op)
        self.node(op, inputs, [output], **attributes)
        return output

    def node(
        self, op: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any
    ) -> None:
        self.nodes.append(helper.make_node(op, inputs, outputs, self.name(op), **attributes))

    def constant(self, value: Any, dtype: type[np.generic] = np.int64) -> str:
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), self.name("const")))
        return str(self.constants[-1].name)

    def weight(self, array: np.ndarray, name: str = "weight") -> str:
        """Stored once, however many graphs read it."""
        array = np.ascontiguousarray(array)
        key = array.shape, array.dtype, hashlib.sha256(array.view(np.uint8).data).digest()
        if key not in self.weights:
            self.weights[key] = self.name(name), array
        return self.weights[key][0]

    def graph(self, name: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """With the nodes that the outputs need, in order."""
        producers = {output: index for index, n in enumerate(self.nodes) for output in n.output}
        producers.pop("", None)
        reads = [list(names_read(node)) for node in self.nodes]
        order = post_order(
            [producers[output.name] for output in outputs],
            lambda index: (producers[name] for name in reads[index] if name in producers),
        )
        read = {name for index in order for name in reads[index]}
        constants = [tensor for tensor in self.constants if tensor.name in read]
        nodes = [self.nodes[index] for index in order]
        return helper.make_graph(nodes, self.name(name), inputs, outputs, constants)


def subgraphs(node: Any) -> list[Any]:
    return [a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH]


def all_graphs(graph: Any) -> Iterator[Any]:
    """Itself, and the bodies of its loops and branches at any depth."""
    yield graph
    for body in (body for node in graph.node for body in subgraphs(node)):
        yield from all_graphs(body)


def names_read(node: Any) -> Iterator[str]:
    """A body reads the values around it without listing them."""
    yield from node.input
    for body in subgraphs(node):
        for inner in body.node:
            yield from names_read(inner)


def element_type(dtype: str | None) -> int:
    return int(helper.np_dtype_to_tensor_dtype(types.numpy_dtype(dtype or "invalid")))


def declared(name: str, dtype: str | None, shape: Shape | Sequence[int | str | None]) -> Any:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)
