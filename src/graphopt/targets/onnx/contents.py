"""What an ONNX file holds."""

import math
from collections import Counter
from pathlib import Path

import onnx

from graphopt.errors import explained
from graphopt.targets.onnx.writer import all_graphs
from graphopt.targets.target import Contents


def graphs_in(path: Path) -> list[onnx.GraphProto]:
    with explained(f"Cannot read {path}", "Export it again."):
        model = onnx.load(path, format="protobuf", load_external_data=False)
    return list(all_graphs(model.graph))


def contents(path: Path) -> Contents:
    graphs = graphs_in(path)
    nodes = [node for graph in graphs for node in graph.node]
    size = sum(
        math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for graph in graphs
        for tensor in graph.initializer
    )
    foreign = [(n.op_type, n.name) for n in nodes if not onnx.defs.has(n.op_type, n.domain)]
    return Contents(Counter(node.op_type for node in nodes), size, len(graphs) - 1, foreign)
