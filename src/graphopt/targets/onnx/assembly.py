"""Joins the converted pieces into one ONNX file."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from graphopt.analysis.entry_points import select_signature
from graphopt.ir import Graph, Program
from graphopt.limits import MIB
from graphopt.targets.onnx.attention import RUNTIME_OPSET
from graphopt.targets.onnx.converter import OPSET
from graphopt.targets.onnx.pieces import Part
from graphopt.targets.onnx.writer import Writer, declared, names_read, subgraphs
from graphopt.version import __version__

MAX_EMBEDDED_ONNX_BYTES = 1024 * MIB
"""Size above which an ONNX model's weights go to a file of their own."""
_IR_VERSION = 8
_ML_OPSET = ("ai.onnx.ml", 2)


def save(
    program: Program, pieces: Mapping[Graph, Part], converted: Mapping[Graph, bytes], path: Path
) -> None:
    def inline(writer: Writer, graph: Graph, arguments: Sequence[str]) -> list[str]:
        piece = pieces[graph]
        given = dict(zip(piece.arguments, arguments, strict=True))
        given |= {v: writer.weight(v.node.attr("value"), v.node.name) for v in piece.weights}
        given |= {v: writer.name(v.name) for cut in piece.cuts for v in cut.outputs}
        names = {piece.tensors[value]: name for value, name in given.items()}
        _copy(onnx.GraphProto.FromString(converted[graph]), writer, names)
        for cut in piece.cuts:
            inputs = [names[piece.tensors[value]] for value in cut.inputs]
            cut.write(writer, inline, inputs, [given[value] for value in cut.outputs])
        return [names[piece.tensors[value]] for value in piece.results]

    signature, writer = select_signature(program), Writer()
    inputs = [
        declared(writer.name(key), ref.dtype, _named_sizes(key, ref.shape))
        for key, ref in signature.inputs.items()
    ]
    # An output cannot share its name with an input, as it may in a signature.
    outputs = [
        declared(writer.name(f"{key}:0" if key in signature.inputs else key), ref.dtype, ref.shape)
        for key, ref in signature.outputs.items()
    ]
    results = inline(writer, program.main, [info.name for info in inputs])
    for result, info in zip(results, outputs, strict=True):
        writer.node("Identity", [result], [info.name])
    _write(writer.graph(signature.name, inputs, outputs), writer, path)


def _named_sizes(key: str, shape: Sequence[int | None] | None) -> list[int | str] | None:
    if shape is None:
        return None
    return [f"{key}_dim{axis}" if size is None else size for axis, size in enumerate(shape)]


def _copy(source: Any, writer: Writer, names: dict[str, str]) -> None:
    """Add the nodes under fresh names, and record those in `names`."""

    def renamed(name: str) -> str:
        if name and name not in names:
            names[name] = writer.name(name)
        return names.get(name, "")

    for tensor in source.initializer:
        tensor.name = renamed(tensor.name)
        writer.constants.append(tensor)
    for node in source.node:
        if node.op_type == "Identity":
            names[node.output[0]] = renamed(node.input[0])
        else:
            _rename(node, writer, renamed)
            writer.nodes.append(node)


def _rename(node: Any, writer: Writer, renamed: Callable[[str], str]) -> None:
    node.name = writer.name(node.name)
    node.input[:] = list(map(renamed, node.input))
    node.output[:] = list(map(renamed, node.output))
    for body in subgraphs(node):
        for named in (*body.input, *body.output, *body.initializer, *body.value_info):
            named.name = renamed(named.name)
        for inner in body.node:
            _rename(inner, writer, renamed)


def _write(graph: Any, writer: Writer, path: Path) -> None:
    opsets = [("", OPSET), *(s for s in (_ML_OPSET, RUNTIME_OPSET) if _uses_domain(graph, s[0]))]
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets],
        ir_version=_IR_VERSION,
        producer_name="graphopt",
        producer_version=__version__,
    )
    size = model.ByteSize()
    read = {name for node in graph.node for name in names_read(node)}
    for name, array in writer.weights.values():
        if name in read:
            model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, name))
            size += array.nbytes
    onnx.save_model(
        model,
        path,
        format="protobuf",
        save_as_external_data=size > MAX_EMBEDDED_ONNX_BYTES,
        location=f"{path.name}.data",
    )


def _uses_domain(graph: Any, domain: str) -> bool:
    return any(
        node.domain == domain or any(_uses_domain(body, domain) for body in subgraphs(node))
        for node in graph.node
    )
