"""Joins the converted pieces into one ONNX file."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper, version_converter

from graphopt.analysis.entry_points import select_signature
from graphopt.ir import Graph, Program, types
from graphopt.limits import MIB
from graphopt.targets.job import ConversionError
from graphopt.targets.onnx.attention import RUNTIME_OPSET
from graphopt.targets.onnx.pieces import Part
from graphopt.targets.onnx.strings import ML_OPSET
from graphopt.targets.onnx.writer import Writer, all_graphs, declared, names_read, subgraphs
from graphopt.version import __version__

MAX_EMBEDDED_ONNX_BYTES = 1024 * MIB
"""Size above which an ONNX model's weights go to a file of their own."""
_IR_VERSION = 8
_SMALL_BYTES = 1024


def save(
    program: Program,
    pieces: Mapping[Graph, Part],
    converted: Mapping[Graph, bytes],
    path: Path,
    opsets: tuple[int, int],
) -> None:
    """`opsets` are the version of the pieces, and that of the file."""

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
    _write(writer.graph(signature.name, inputs, outputs), writer, path, *opsets)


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


def _write(graph: Any, writer: Writer, path: Path, written: int, wanted: int) -> None:
    opsets = [("", written), *(s for s in (ML_OPSET, RUNTIME_OPSET) if _uses_domain(graph, s[0]))]
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets],
        ir_version=_IR_VERSION,
        producer_name="graphopt",
        producer_version=__version__,
    )
    read = {name for node in graph.node for name in names_read(node)}
    weights = {name: array for name, array in writer.weights.values() if name in read}
    if wanted != written:
        model = _upgraded(model, wanted, weights)
    size = model.ByteSize() + sum(array.nbytes for array in weights.values())
    for name, array in weights.items():
        model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, name))
    # ONNX's own switch for this refuses a name that exists in the working directory.
    for tensor in model.graph.initializer if size > MAX_EMBEDDED_ONNX_BYTES else ():
        if len(tensor.raw_data) >= _SMALL_BYTES:
            external_data_helper.set_external_data(tensor, f"{path.name}.data")
    onnx.save_model(model, path, format="protobuf")


def _upgraded(model: Any, opset: int, weights: Mapping[str, np.ndarray]) -> Any:
    """The weights stand aside as inputs, since the converter copies the whole model."""
    count = len(model.graph.input)
    model.graph.input.extend(declared(n, types.dtype_of(a), a.shape) for n, a in weights.items())
    try:
        model = version_converter.convert_version(model, opset)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise ConversionError(f"ONNX cannot raise the model to opset {opset}: {error}.") from error
    del model.graph.input[count:]
    model.ir_version = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    return model


def _uses_domain(graph: Any, domain: str) -> bool:
    return any(node.domain == domain for each in all_graphs(graph) for node in each.node)
