"""Writes a model in another runtime's format. Checking the result is the caller's part."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from graphopt.analysis import op_kinds
from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.fact import merged_shape
from graphopt.errors import InputError
from graphopt.formats import atomic
from graphopt.formats.detect import Format
from graphopt.formats.model import Model
from graphopt.formats.writer import write_graph_file
from graphopt.ir import Program, Shape, Signature, types
from graphopt.ir.signature import find_input
from graphopt.measure.request import Request
from graphopt.measure.samples import check_shape, checked_feeds
from graphopt.measure.worker import Worker
from graphopt.porting.aot import write_aot
from graphopt.porting.blockers import obstacles
from graphopt.porting.frozen import signature_of
from graphopt.porting.job import ConversionError, Job
from graphopt.porting.onnx import write_onnx
from graphopt.porting.preparing import Prepared, prepare
from graphopt.porting.tflite import write_tflite
from graphopt.rewriting.options import PassSpec


@dataclass(frozen=True)
class Exporter:
    suffix: str
    converter: str
    write: Callable[[Model, Path, Job], None]


class BlockedError(ConversionError):
    """The model holds an op that the target lacks, so another attempt would not help."""


def _write_graph_def(model: Model, path: Path, _: Job) -> None:
    write_graph_file(model.program, Format.GRAPH_DEF, path.suffix == ".pbtxt", path)


EXPORTERS = {
    "onnx": Exporter(".onnx", "tf2onnx", write_onnx),
    "tflite": Exporter(".tflite", "The TFLite converter", write_tflite),
    "graphdef": Exporter(".pb", "", _write_graph_def),
    "aot": Exporter("", "XLA's compiler", write_aot),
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
    checked: bool = False,
    worker: Worker | None = None,
) -> Prepared:
    """Write to a fresh `path`, or raise ConversionError. A large ONNX model adds `path`.data.

    `pinned` gives each input the shape of the request's array for it. Without `tuned`, only the
    passes that the target needs are applied. If the result is to be `checked`, they record their
    regions. The converter runs in `worker`, or in a new one.
    """
    exporter = EXPORTERS[target]
    signature = select_signature(model.program, request.signature)
    shapes = input_shapes(signature, request, pinned)
    _check_shapes(signature, shapes, target)
    with contextlib.ExitStack() as stack:
        # The worker imports TensorFlow while the passes run here.
        worker = worker or stack.enter_context(Worker(imports_tensorflow=target != "graphdef"))
        job = Job(exporter.converter, worker, timeout)
        prepared = prepare(model, target, request, shapes, passes, tuned, checked)
        _check_stateless(prepared.model.program, target)
        _check_lowered(prepared, target)
        request.progress(f"Converting to {target}")
        try:
            exporter.write(prepared.model, path, job)
        except ConversionError as error:
            raise _explained(error, prepared.model.program, target) from error
    return prepared


def companion(path: Path) -> Path:
    """Where a large ONNX model keeps its weights."""
    return path.with_name(f"{path.name}.data")


@contextlib.contextmanager
def staged(output: Path, inputs: Iterable[Path] = (), force: bool = False) -> Iterator[Path]:
    """`atomic.staged`, for a result that may come with a companion. That appears first."""
    with atomic.staged(output) as draft:
        yield draft
        if companion(draft).exists():
            atomic.check_output(companion(output.resolve()), inputs, force)
            companion(draft).replace(companion(output.resolve()))


def _check_shapes(signature: Signature, shapes: dict[str, Shape], target: str) -> None:
    for key, ref in signature.inputs.items():
        shape = merged_shape(shapes.get(key), ref.shape)
        if target == "aot" and types.element_count(shape) is None:
            example = ",".join(str(size or 1) for size in shape or (1, 8))
            raise InputError(
                f"Compiled code needs fixed shapes, and the input {key} has "
                f"{types.format_shape(shape)}. Give --inputs FILE.npz or --shape {key}={example}."
            )


def _check_stateless(program: Program, target: str) -> None:
    for node in (node for graph in program.graphs for node in graph):
        if node.op in op_kinds.VARIABLES:
            what = f"the variable {node.name}, which the model changes or no checkpoint holds"
        elif "HashTable" in node.op:
            what = f"the lookup table {node.name} ({node.op})"
        else:
            continue
        raise BlockedError(
            f"An export to {target} keeps no state, and the outputs depend on {what}. Export a "
            "signature that takes it as an input, or keep the SavedModel."
        )


def _check_lowered(prepared: Prepared, target: str) -> None:
    """The converter would take an op whose lowering was declined, and write something else."""
    program = prepared.model.program
    graphs = {graph.name: graph for graph in program.graphs}
    for report in prepared.passes:
        for site in report.declined_sites if report.name == f"{target}-forms" else ():
            op = graphs[site.function][site.node].op
            error = ConversionError(f"{op} ({site.node}) cannot be lowered: {site.detail}.")
            raise _explained(error, program, target)


def _explained(error: ConversionError, program: Program, target: str) -> ConversionError:
    found = {
        b.op: b for b in obstacles(program, signature_of(program), target) if b.op in str(error)
    }
    if not found:
        return error
    listed = "; ".join(map(str, found.values()))
    return BlockedError(
        f"The model cannot be exported to {target}. {listed}. `graphopt inspect --target {target}` "
        "shows each place."
    )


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
