"""ONNX and TFLite files as things to compare and time."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from graphopt.analysis.entry_points import DEFAULT_SIGNATURE
from graphopt.errors import RunError
from graphopt.formats.detect import Format
from graphopt.formats.model import Model
from graphopt.ir import Program, Signature, Weights, types
from graphopt.measure import stopwatch
from graphopt.measure.worker import Worker
from graphopt.runtimes import Arrays, Runner, Target, onnx, tflite
from graphopt.runtimes import opened as opened_here
from graphopt.tfapi.lazy import meta_graph_pb2

RUNTIMES = ("onnx", "tflite")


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


class _Remote:
    """A Runner in a worker, since a bad file can crash these runtimes."""

    def __init__(self, worker: Worker, target: Target) -> None:
        self._worker, self._target = worker, target
        self._signature: Signature | None = None

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        if signature != self._signature:
            self._worker.call(stopwatch.load, "", self._target, signature)
            self._signature = signature
        return self._worker.call(stopwatch.first_call, "", dict(feeds))[1]

    def close(self) -> None:
        self._worker.close()


@contextlib.contextmanager
def opened(target: Target) -> Iterator[Runner]:
    """`runtimes.opened`, with a converted file kept out of this process."""
    if target.runtime in RUNTIMES:
        with Worker(imports_tensorflow=False) as worker:
            yield _Remote(worker, target)
    else:
        with opened_here(target) as runner:
            yield runner
