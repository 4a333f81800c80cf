"""Drives ONNX Runtime's quantisers. The functions run in a worker.

Weights have 7 bits. With 8, x86 without VNNI saturates while it adds two products.
"""

from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from graphopt.analysis.op_kinds import ops
from graphopt.ir import Program
from graphopt.targets.job import Job
from graphopt.targets.quantising import (
    SMALLEST_TABLE,
    Layers,
    Order,
    Role,
    Step,
    labelled,
    layers_of,
    members,
    without_counter,
)
from graphopt.tfapi.lazy import LazyModule

onnx = LazyModule("onnx")
_quantization = LazyModule("onnxruntime.quantization")
_float16 = LazyModule("onnxruntime.transformers.float16")

_WEIGHTED = {"Conv": 1, "ConvTranspose": 1, "MatMul": 1, "Gemm": 1, "LSTM": 1, "Gather": 0}
"""The position of each one's weights."""
_FOLLOWERS = ops("Relu Clip Add Concat Pad Transpose Resize MaxPool AveragePool GlobalAveragePool")
_NEVER_STATIC = ops("LSTM Gather")
"""That quantiser has no LSTM, and would have each call turn a whole table into floats."""
_WEIGHTS = {"per_channel": True, "reduce_range": True}


class OnnxQuantiser:
    def layers(self, order: Order, program: Program, job: Job) -> Layers:
        return {} if order.scheme == "float16" else job.call(_prepare, order)

    def write(self, order: Order, chosen: Layers, kept: Layers, path: Path, job: Job) -> None:
        if order.scheme == "float16":
            job.call(_halve, order.source, path)
        else:
            job.call(_quantise, order, chosen, path)


def _prepare(order: Order) -> Layers:
    from graphopt.targets.onnx.writer import all_graphs

    model = onnx.load(order.source, format="protobuf")
    graphs = list(all_graphs(model.graph))
    constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    for graph in graphs:
        _fold_transposes(graph, model.graph, constants)
    read = {name for graph in graphs for node in graph.node for name in node.input}
    for index in reversed(range(len(model.graph.initializer))):
        if model.graph.initializer[index].name not in read:
            del model.graph.initializer[index]
    _save(model, order.scratch / "float.onnx", _has_companion(order.source))
    steps = [
        Step(n.name, _role(n, constants), {*n.input} - constants.keys() - {""}, list(n.output))
        for graph in graphs
        for n in graph.node
        if order.scheme == "int8" or n.op_type != "ConvTranspose"
    ]
    return labelled(layers_of(steps), without_counter)


def _fold_transposes(graph: Any, outermost: Any, constants: dict[str, Any]) -> None:
    """The quantisers take only a stored tensor for a weight."""
    results = {output.name for output in graph.output}
    for node in list(graph.node):
        is_weight = node.op_type == "Transpose" and node.input[0] in constants
        if is_weight and node.output[0] not in results:
            order = list(node.attribute[0].ints) if node.attribute else None
            turned = np.transpose(onnx.numpy_helper.to_array(constants[node.input[0]]), order)
            outermost.initializer.append(onnx.numpy_helper.from_array(turned, node.output[0]))
            constants[node.output[0]] = outermost.initializer[-1]
            graph.node.remove(node)


def _role(node: Any, constants: dict[str, Any]) -> Role:
    if node.op_type not in _WEIGHTED:
        return "follower" if node.op_type in _FOLLOWERS else "other"
    weight = constants.get(node.input[_WEIGHTED[node.op_type]])
    if weight is None or weight.data_type != onnx.TensorProto.FLOAT or len(weight.dims) < 2:
        return "other"
    if node.op_type == "Gather" and np.prod(weight.dims) < SMALLEST_TABLE:
        return "other"
    return "convolution" if "Conv" in node.op_type else "layer"


def _quantise(order: Order, chosen: Layers, path: Path) -> None:
    """Calibration does not see into a loop, so the layers there find their ranges as they run."""
    source, options = order.scratch / "float.onnx", dict[str, Any](_WEIGHTS)
    options["use_external_data_format"] = _has_companion(source)
    static: Layers = {}
    if order.scheme == "int8":
        nodes = onnx.load(source, load_external_data=False).graph.node
        seen = {node.name for node in nodes if node.op_type not in _NEVER_STATIC}
        static = {name: names for name, names in chosen.items() if names[0] in seen}
    dynamic = [names[0] for name, names in chosen.items() if name not in static]
    if static:
        written = order.scratch / "static.onnx" if dynamic else path
        _quantization.quantize_static(
            source,
            written,
            SimpleNamespace(get_next=partial(next, iter(order.calibration), None)),
            op_types_to_quantize=[*_WEIGHTED.keys() - _NEVER_STATIC, *_FOLLOWERS],
            nodes_to_quantize=members(static),
            activation_type=_quantization.QuantType.QUInt8,
            extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]},
            calibration_cache_path=order.scratch / "ranges.json",
            **options,
        )
        source = written
    if dynamic:
        _quantization.quantize_dynamic(
            source,
            path,
            # It turns a Gemm into a MatMul of that name.
            nodes_to_quantize=[*dynamic, *(f"{name}_MatMul" for name in dynamic)],
            extra_options={"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT},
            **options,
        )


def _halve(source: Path, path: Path) -> None:
    model = onnx.load(source, format="protobuf")
    largest = float(np.finfo(np.float16).max)
    halved = _float16.convert_float_to_float16(model, max_finite_val=largest, keep_io_types=True)
    _save(halved, path, _has_companion(source))


def _has_companion(path: Path) -> bool:
    return path.with_name(f"{path.name}.data").exists()


def _save(model: Any, path: Path, is_large: bool) -> None:
    location = f"{path.name}.data"
    onnx.save_model(model, path, "protobuf", save_as_external_data=is_large, location=location)
