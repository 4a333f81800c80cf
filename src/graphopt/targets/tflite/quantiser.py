"""Drives the TFLite converter's quantisers. The functions run in a worker."""

import copy
import math
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from graphopt.analysis.op_kinds import ops
from graphopt.errors import RunError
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
)
from graphopt.targets.tflite import converter
from graphopt.targets.tflite.contents import op_of, read
from graphopt.targets.tflite.converter import Flags, flatbuffer_utils, schema

_CONVOLUTIONS = ops("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV")
_WEIGHTED = dict.fromkeys(_CONVOLUTIONS | ops("FULLY_CONNECTED BATCH_MATMUL EMBEDDING_LOOKUP"), 1)
_WEIGHTED["GATHER"] = 0
"""The position of each one's weights."""
_FOLLOWERS = ops(
    "ADD MUL RELU RELU6 HARD_SWISH LOGISTIC MEAN MAX_POOL_2D AVERAGE_POOL_2D PAD CONCATENATION "
    "RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"
)


class TfliteQuantiser:
    def layers(self, order: Order, program: Program, job: Job) -> Layers:
        if order.scheme == "int8":
            return job.call(_calibrate, order)
        flags = Flags(weights="int8" if order.scheme == "dynamic" else "float16")
        converter.write(program, _shared(order), job, flags)
        return job.call(_dynamic_layers, order) if order.scheme == "dynamic" else {}

    def write(self, order: Order, chosen: Layers, kept: Layers, path: Path, job: Job) -> None:
        if order.scheme == "int8":
            job.call(_quantise, order, members(chosen), path)
        elif kept:
            job.call(_restore, order, list(kept), path)
        else:
            shutil.copyfile(_shared(order), path)


class _Op(NamedTuple):
    name: str
    """Its output's, by which the quantiser knows it."""
    kind: str
    graph: Any
    operator: Any

    @property
    def weights(self) -> Any:
        return self.graph.tensors[self.operator.inputs[_WEIGHTED[self.kind]]]


def check_integer_only(path: Path) -> None:
    for op in _ops(read(path)):
        tensors = [op.graph.tensors[i] for i in (*op.operator.inputs, *op.operator.outputs)]
        is_float = any(tensor.type == schema.TensorType.FLOAT32 for tensor in tensors)
        if is_float and op.kind not in ("QUANTIZE", "DEQUANTIZE"):
            raise RunError(
                f"{op.kind} ({_label(op.name)}) has no integer form. Leave out --integer-only, or "
                "keep that op out with --pass cut"
            )


def _shared(order: Order) -> Path:
    return order.scratch / "shared.tflite"


def _ops(model: Any) -> Iterator[_Op]:
    for graph in model.subgraphs:
        for operator in graph.operators or ():
            if operator.outputs is not None and len(operator.outputs):
                name = graph.tensors[operator.outputs[0]].name.decode()
                yield _Op(name, op_of(model, operator), graph, operator)


def _label(name: str) -> str:
    """The name of a fused op lists its own parts first, and then others with equal constants."""
    return name.partition(";")[0]


def _is_stored(model: Any, tensor: Any) -> bool:
    return model.buffers[tensor.buffer].data is not None


def _role(model: Any, op: _Op) -> Role:
    if op.kind not in _WEIGHTED:
        return "follower" if op.kind in _FOLLOWERS else "other"
    if not _is_stored(model, op.weights) or op.weights.type != schema.TensorType.FLOAT32:
        return "other"
    if op.kind == "GATHER" and math.prod(op.weights.shape) < SMALLEST_TABLE:
        return "other"
    return "convolution" if op.kind in _CONVOLUTIONS else "layer"


def _calibrate(order: Order) -> Layers:
    _shared(order).write_bytes(converter.calibrated(order.source.read_bytes(), order.calibration))
    model, steps = read(order.source), []
    for op in _ops(model):
        inputs, outputs = (
            [op.graph.tensors[i] for i in side if i >= 0]
            for side in (op.operator.inputs, op.operator.outputs)
        )
        floats = [t for t in inputs if t.type == schema.TensorType.FLOAT32]
        varying = [tensor for tensor in floats if not _is_stored(model, tensor)]
        steps.append(Step(op.name, _role(model, op), varying, outputs))
    return labelled(layers_of(steps), _label)


def _quantise(order: Order, chosen: Collection[str], path: Path) -> None:
    others = [op.name for op in _ops(read(order.source)) if op.name not in chosen]
    floats = [] if order.integer_only else others
    path.write_bytes(converter.quantised(_shared(order).read_bytes(), floats, order.integer_only))
    if order.integer_only:
        check_integer_only(path)


def _twins(plain: Any, small: Any) -> dict[str, tuple[_Op, _Op]]:
    """Each layer whose weights the converter has quantised, in both files."""
    first, second = ([op for op in _ops(m) if op.kind in _WEIGHTED] for m in (plain, small))
    if [op.kind for op in first] != [op.kind for op in second]:
        raise RunError("it has arranged the quantised layers in another way than the float ones")
    pairs = {
        old.name: (old, new)
        for old, new in zip(first, second, strict=True)
        if _role(plain, old) != "other"
        if new.weights.type != old.weights.type or not _is_stored(small, new.weights)
    }
    layers = labelled({name: [name] for name in pairs}, _label)
    return {label: pairs[name] for label, (name,) in layers.items()}


def _dynamic_layers(order: Order) -> Layers:
    return {name: [name] for name in _twins(read(order.source), read(_shared(order)))}


def _restore(order: Order, kept: list[str], path: Path) -> None:
    """This quantiser cannot be told to skip a layer, so the layer gets its float weights back."""
    plain, small = read(order.source), read(_shared(order))
    twins, buffers = _twins(plain, small), dict[int, int]()
    for old, new in map(twins.__getitem__, kept):
        tensor = copy.copy(old.weights)
        if tensor.buffer not in buffers:
            buffers[tensor.buffer] = len(small.buffers)
            small.buffers.append(plain.buffers[tensor.buffer])
        tensor.buffer = buffers[tensor.buffer]
        new.operator.inputs = list(new.operator.inputs)
        new.operator.inputs[_WEIGHTED[new.kind]] = len(new.graph.tensors)
        new.graph.tensors.append(tensor)
        _give_floats(small, new)
    _drop_unread(small)
    path.write_bytes(flatbuffer_utils.convert_object_to_bytearray(small))


def _give_floats(model: Any, op: _Op) -> None:
    """A lookup in a quantised table gives levels, which the next op has turned into floats."""
    (output,) = op.operator.outputs
    if op.graph.tensors[output].type == schema.TensorType.FLOAT32:
        return
    readers = [each for each in op.graph.operators if output in each.inputs]
    if [op_of(model, each) for each in readers] != ["DEQUANTIZE"]:
        raise RunError(f"it has quantised what follows {_label(op.name)}, which cannot be undone")
    op.operator.outputs = readers[0].outputs
    op.graph.operators.remove(readers[0])


def _drop_unread(model: Any) -> None:
    used = {entry.buffer for entry in model.metadata or ()}
    for graph in model.subgraphs:
        operators = graph.operators or []
        in_use = {*graph.outputs, *(index for each in operators for index in each.inputs)}
        graph.operators = [
            each
            for each in operators
            if op_of(model, each) != "DEQUANTIZE" or each.outputs[0] in in_use
        ]
        in_use = {*graph.outputs, *(index for each in graph.operators for index in each.inputs)}
        for index, tensor in enumerate(graph.tensors):
            tensor.buffer = tensor.buffer if index in in_use else 0
            used.add(tensor.buffer)
    model.buffers = [b if i in used else schema.BufferT() for i, b in enumerate(model.buffers)]
