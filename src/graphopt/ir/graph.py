"""One GraphDef or function body, held in a networkx MultiDiGraph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx

from graphopt.ir.node import Node, Value
from graphopt.tfapi.lazy import Proto
from graphopt.tfapi.registries import registered_op

CONTROL = -1
"""The key, port and slot of a control edge."""


@dataclass
class Edits:
    """How often the graphs of one program have changed. Analyses are as old as a count."""

    count: int = 0


class Graph:
    """Nodes and edges.

    In `nx`, a vertex is a node's name, with the data `node` and `op`. An edge runs from producer
    to reader, with the data `port` (of the producer), `slot` (of the reader) and `control`.
    """

    def __init__(
        self,
        name: str = "",
        op_def: Callable[[str], Proto | None] = registered_op,
        edits: Edits | None = None,
    ) -> None:
        self.name = name
        self.op_def = op_def
        self.edits = edits or Edits()
        self.nx = nx.MultiDiGraph()
        # Names that the outside world uses: they must stay, with the same outputs.
        self.pinned: set[str] = set()
        # Pinned nodes whose value the caller may supply, so that nothing is known about it.
        self.fed: set[str] = set()
        self.arguments: list[Node] = []
        self.results: list[Node] = []
        # For a function: its FunctionDef without body, which holds its signature and attributes.
        self.header: Proto | None = None
        self._nodes: dict[str, Node] = {}
        self._by_op: dict[str, dict[Node, None]] = {}
        self._suffixes = itertools.count(1)
        # networkx's views build wrappers on every access, which large graphs cannot afford.
        self._pred: dict[str, dict[str, dict[int, Any]]] = self.nx._pred
        self._succ: dict[str, dict[str, dict[int, Any]]] = self.nx._succ

    def __repr__(self) -> str:
        return f"<Graph {self.name or 'main'}: {len(self)} nodes>"

    def __len__(self) -> int:
        return len(self._nodes)

    def __iter__(self) -> Iterator[Node]:
        return iter(list(self._nodes.values()))

    def __contains__(self, item: Node | str) -> bool:
        if isinstance(item, str):
            return item in self._nodes
        return self._nodes.get(item.name) is item

    def __getitem__(self, name: str) -> Node:
        return self._nodes[name]

    @property
    def is_function(self) -> bool:
        return self.header is not None

    @property
    def op_types(self) -> list[str]:
        return [op for op, nodes in self._by_op.items() if nodes]

    def find(self, *ops: str) -> list[Node]:
        return [node for op in ops for node in self._by_op.get(op, ())]

    def value(self, tensor_name: str) -> Value:
        name, _, port = tensor_name.partition(":")
        return Value(self._nodes[name], int(port or 0))

    def inputs(self, node: Node) -> list[Value]:
        by_slot = {
            slot: Value(self._nodes[source], edge["port"])
            for source, edges in self._pred[node.name].items()
            for slot, edge in edges.items()
            if slot != CONTROL
        }
        return [by_slot[slot] for slot in sorted(by_slot)]

    def control_inputs(self, node: Node) -> list[Node]:
        return [self._nodes[n] for n, edges in self._pred[node.name].items() if CONTROL in edges]

    def control_outputs(self, node: Node) -> list[Node]:
        return [self._nodes[n] for n, edges in self._succ[node.name].items() if CONTROL in edges]

    def predecessors(self, node: Node) -> list[Node]:
        return [self._nodes[name] for name in self._pred[node.name]]

    def successors(self, node: Node) -> list[Node]:
        return [self._nodes[name] for name in self._succ[node.name]]

    def successor_count(self, node: Node) -> int:
        return len(self._succ[node.name])

    def data_edges(self, node: Node) -> list[tuple[int, Node, int]]:
        """(port, reader, slot) for every use of any output of `node`."""
        return [
            (edge["port"], self._nodes[reader], slot)
            for reader, edges in self._succ[node.name].items()
            for slot, edge in edges.items()
            if slot != CONTROL
        ]

    def uses(self, value: Value) -> list[tuple[Node, int]]:
        return [(n, slot) for port, n, slot in self.data_edges(value.node) if port == value.port]

    def unique_name(self, wanted: str) -> str:
        name = wanted
        while name in self._nodes:
            name = f"{wanted}_{next(self._suffixes)}"
        return name

    def add(
        self,
        op: str,
        name: str,
        inputs: Sequence[Value] = (),
        attrs: Mapping[str, Any] | None = None,
        *,
        control_inputs: Iterable[Node] = (),
        device: str = "",
    ) -> Node:
        """Add a node under `name`, or under a numbered variant if that is taken."""
        node = Node(self, self.unique_name(name), op, device)
        for key, value in (attrs or {}).items():
            node.set_attr(key, value)
        self._insert(node)
        for slot, source in enumerate(inputs):
            self.connect(source, node, slot)
        for before in control_inputs:
            self.add_control(before, node)
        return node

    def add_copy(self, original: Node, name: str | None = None) -> Node:
        """Add an unwired copy of a node from any graph."""
        node = self.add(original.op, name or original.name, device=original.device)
        node.attrs = dict(original.attrs)
        node.extra, node.port_names = original.extra, original.port_names
        return node

    def add_twin(self, original: Node, twins: dict[Value, Value], name: str | None = None) -> Node:
        """Add a copy that reads the `twins` of its inputs, and enter its outputs among them."""
        twin = self.add_copy(original, name)
        twin.drop_attrs("_class")
        self.set_inputs(twin, [twins[value] for value in original.inputs])
        twins.update((v, twin.output(v.port)) for v in original.outputs or [original.output()])
        return twin

    def _insert(self, node: Node) -> None:
        self.edits.count += 1
        self._nodes[node.name] = node
        self._by_op.setdefault(node.op, {})[node] = None
        self.nx.add_node(node.name, node=node, op=node.op)

    def connect(self, source: Value, reader: Node, slot: int) -> None:
        """Fill an empty input slot."""
        self.edits.count += 1
        self.nx.add_edge(
            source.node.name, reader.name, slot, port=source.port, slot=slot, control=slot < 0
        )

    def reconnect(self, reader: Node, slot: int, old: Value, new: Value) -> None:
        self.nx.remove_edge(old.node.name, reader.name, slot)
        self.connect(new, reader, slot)

    def set_input(self, reader: Node, slot: int, source: Value) -> None:
        self.reconnect(reader, slot, reader.inputs[slot], source)

    def set_inputs(self, reader: Node, sources: Sequence[Value]) -> None:
        """They may be more or fewer than it has."""
        for slot, value in enumerate(reader.inputs):
            self.nx.remove_edge(value.node.name, reader.name, slot)
        self.edits.count += 1
        for slot, value in enumerate(sources):
            self.connect(value, reader, slot)

    def add_control(self, before: Node, after: Node) -> None:
        self.connect(Value(before, CONTROL), after, CONTROL)

    def remove_control(self, before: Node, after: Node) -> None:
        self.edits.count += 1
        self.nx.remove_edge(before.name, after.name, CONTROL)

    def redirect(self, old: Value, new: Value) -> None:
        """Make every reader of `old`, other than the producer of `new`, read `new`."""
        for reader, slot in self.uses(old):
            if reader is not new.node:
                self.reconnect(reader, slot, old, new)

    def hand_over(self, node: Node, outputs: Sequence[Value]) -> list[Node]:
        """What reads or waits for `node` does so for `outputs`. Returns the readers."""
        for after in self.control_outputs(node):
            for value in outputs:
                self.add_control(value.node, after)
        return self.hand_over_reads(node, dict(enumerate(outputs)))

    def hand_over_reads(self, node: Node, by_port: Mapping[int, Value]) -> list[Node]:
        """What reads one of these ports of `node` reads its value instead. Returns the readers."""
        edges = [edge for edge in self.data_edges(node) if edge[0] in by_port]
        for port, reader, slot in edges:
            self.reconnect(reader, slot, node.output(port), by_port[port])
        return [reader for _, reader, _ in edges]

    def remove(self, node: Node) -> None:
        self.edits.count += 1
        del self._nodes[node.name]
        del self._by_op[node.op][node]
        self.nx.remove_node(node.name)

    def change_op(self, node: Node, op: str) -> None:
        """For an op with the same inputs, outputs and attributes."""
        del self._by_op[node.op][node]
        node.op = op
        self._insert(node)

    def rename(self, node: Node, name: str) -> None:
        incoming = self._edges_into(node)
        outgoing = self.data_edges(node)
        outgoing += [(CONTROL, after, CONTROL) for after in self.control_outputs(node)]
        self.remove(node)
        node.name = self.unique_name(name)
        self._insert(node)
        for source, slot in incoming:
            self.connect(source, node, slot)
        for port, reader, slot in outgoing:
            self.connect(Value(node, port), reader, slot)

    def _edges_into(self, node: Node) -> list[tuple[Value, int]]:
        return [
            (Value(self._nodes[source], edge["port"]), slot)
            for source, edges in self._pred[node.name].items()
            for slot, edge in edges.items()
        ]

    def copy(self, beside: Graph | None = None) -> Graph:
        """It joins the program of `beside`, or of this graph."""
        home = self if beside is None else beside
        clone = Graph(self.name, home.op_def, home.edits)
        twins = {node: clone.add_copy(node) for node in self}
        for node, twin in twins.items():
            for source, slot in self._edges_into(node):
                clone.connect(Value(twins[source.node], source.port), twin, slot)
        clone.pinned, clone.fed = set(self.pinned), set(self.fed)
        clone.arguments = [twins[node] for node in self.arguments]
        clone.results = [twins[node] for node in self.results]
        if self.header is not None:
            clone.header = type(self.header)()
            clone.header.CopyFrom(self.header)
        return clone
