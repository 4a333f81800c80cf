"""Joins producers and readers whose types no longer agree."""

from collections.abc import Iterable

from graphopt.ir import Node, Value
from graphopt.rewriting.building import Builder


def cast_inputs(wanted: Iterable[tuple[Node, int, str]]) -> None:
    """Give each (reader, slot) its dtype. The readers of one value share one Cast."""
    casts: dict[tuple[Value, str], Value] = {}
    for reader, slot, dtype in wanted:
        source = reader.inputs[slot]
        if source.dtype != dtype:
            if (source, dtype) not in casts:
                casts[source, dtype] = Builder(source.node).cast(source, dtype)
            reader.graph.reconnect(reader, slot, source, casts[source, dtype])


def keep_fetched_type(node: Node, dtype: str) -> None:
    """Hand the name of a retyped node to a Cast, so that whoever fetches it still gets `dtype`."""
    graph, name = node.graph, node.name
    cast = Builder(node).node("Cast", node.output(), DstT=dtype)
    if "_output_shapes" in node.attrs:
        cast.attrs["_output_shapes"] = node.attrs["_output_shapes"]
    graph.rename(node, f"{name}/{node.output().dtype}")
    graph.rename(cast, name)
