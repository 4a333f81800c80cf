"""Writes a model in another runtime's format. Checking the result is the caller's part."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.fact import merged_shape
from graphopt.formats.model import Model
from graphopt.ir import Shape, Signature
from graphopt.ir.signature import find_input
from graphopt.measure.request import Request
from graphopt.measure.samples import check_shape, checked_feeds
from graphopt.measure.worker import Worker
from graphopt.porting.job import Job
from graphopt.porting.onnx import write_onnx
from graphopt.porting.preparing import Prepared, prepare
from graphopt.porting.tflite import write_tflite
from graphopt.rewriting.options import PassSpec


@dataclass(frozen=True)
class Exporter:
    suffix: str
    converter: str
    write: Callable[[Model, Path, Job], None]


EXPORTERS = {
    "onnx": Exporter(".onnx", "tf2onnx", write_onnx),
    "tflite": Exporter(".tflite", "The TFLite converter", write_tflite),
}


def convert(
    model: Model,
    target: str,
    path: Path,
    request: Request,
    passes: Sequence[PassSpec] = (),
    *,
    timeout: float | None = None,
    pinned: bool = False,
    tuned: bool = True,
    worker: Worker | None = None,
) -> Prepared:
    """Write to a fresh `path`, or raise ConversionError. A large ONNX model adds `path`.data.

    `pinned` gives each input the shape of the request's array for it. Without `tuned`, only the
    passes that the target needs are applied. The converter runs in `worker`, or in a new one.
    """
    exporter = EXPORTERS[target]
    shapes = input_shapes(select_signature(model.program, request.signature), request, pinned)
    with contextlib.ExitStack() as stack:
        # The worker imports TensorFlow while the passes run here.
        job = Job(exporter.converter, worker or stack.enter_context(Worker()), timeout)
        prepared = prepare(model, target, request, shapes, passes, tuned)
        request.progress(f"Converting to {target}")
        exporter.write(prepared.model, path, job)
    return prepared


def input_shapes(signature: Signature, request: Request, pinned: bool) -> dict[str, Shape]:
    """What the request tells of each input. Its arrays tell only their rank, unless `pinned`."""
    shapes: dict[str, Shape] = {
        key: array.shape if pinned else (None,) * array.ndim
        for key, array in checked_feeds(signature, request.inputs or {}).items()
    }
    for name, shape in request.shapes.items():
        key = find_input(signature, name)
        check_shape(key, signature.inputs[key].shape, shape)
        shapes[key] = merged_shape(shape, shapes.get(key))
    return shapes
