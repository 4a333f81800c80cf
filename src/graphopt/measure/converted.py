"""ONNX and TFLite files as things to compare and time."""

import dataclasses
from pathlib import Path

from graphopt.analysis.entry_points import DEFAULT_SIGNATURE
from graphopt.errors import RunError
from graphopt.formats.detect import Format
from graphopt.formats.model import Model
from graphopt.ir import Program, Signature, Weights, types
from graphopt.measure.worker import Worker
from graphopt.runtimes import Target, onnx, tflite
from graphopt.tfapi.lazy import meta_graph_pb2


def outline(target: Target, signature: str | None) -> Model:
    """A stand-in for a converted file, which has its inputs and outputs and nothing else."""
    name = signature or DEFAULT_SIGNATURE
    try:
        with Worker(imports_tensorflow=False) as worker:
            found = worker.call(_describe, target, name)
    except RunError as error:
        raise RunError(f"Cannot use {target.path.name}. {error}. Export it again.") from error
    return outline_of(dataclasses.replace(found, name=name), target.path)


def outline_as(model: Model, name: str) -> Model:
    (signature,) = model.signatures.values()
    return outline_of(dataclasses.replace(signature, name=name), model.source)


def outline_of(signature: Signature, path: Path) -> Model:
    program = Program(meta_graph_pb2.MetaGraphDef(), Weights())
    proto = program.meta.signature_def[signature.name or DEFAULT_SIGNATURE]
    for infos, refs in ((proto.inputs, signature.inputs), (proto.outputs, signature.outputs)):
        for key, ref in refs.items():
            attrs = {"dtype": ref.dtype, "shape": ref.shape}
            infos[key].name = program.main.add("Placeholder", "tensor", attrs=attrs).output().name
            infos[key].dtype = types.dtype_enum(ref.dtype)
            infos[key].tensor_shape.CopyFrom(types.shape_to_proto(ref.shape))
    return Model(Format.GRAPH_DEF, False, path.resolve(), path.resolve(), [program])


def _describe(target: Target, name: str) -> Signature:
    return onnx.describe(target) if target.runtime == "onnx" else tflite.describe(target, name)
