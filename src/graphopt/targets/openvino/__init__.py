"""OpenVINO's own format, which it makes of the rewritten SavedModel or of graphopt's ONNX."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from graphopt.analysis import op_kinds
from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.facts import Facts
from graphopt.ir import Node, Program, Signature
from graphopt.rewriting.results import Caveat
from graphopt.scratch import Folder
from graphopt.targets.job import Job, saved_for_converter
from graphopt.targets.onnx import Onnx
from graphopt.targets.openvino import converter, library, profiling, runner
from graphopt.targets.openvino.openvino_forms import OPENVINO_FORMS
from graphopt.targets.openvino.quantiser import OpenVinoQuantiser
from graphopt.targets.runner import Arrays, Loader, Recording, Runner
from graphopt.targets.target import Contents, Obstacle, Target, register_target

_ONNX = Onnx()
_PRECISION = Caveat(
    "runtime-precision",
    "On a CPU with half-precision instructions, OpenVINO computes in half precision by default. "
    'The result was checked with {"INFERENCE_PRECISION_HINT": "f32"}; compile it with that.',
)
_NUMBERS = Caveat(
    "runtime-numbers",
    "OpenVINO computes integers as floats, exact only up to 2**24, and some of its ops turn a NaN "
    "or an infinity into a number.",
)


@register_target
class OpenVino(Target):
    name, suffix, converter = "openvino", ".xml", "OpenVINO's converter"
    needs, lowering, promise = Onnx.needs, OPENVINO_FORMS, 3
    caveats, quantiser = (_PRECISION, _NUMBERS), OpenVinoQuantiser()

    def with_trained_ranges(self, integer_only: bool) -> Target:
        """Only the ONNX stores the weights in 8 bits."""
        return Target.with_trained_ranges(_FromOnnx(), integer_only)

    def routes(self, program: Program) -> Sequence[Target]:
        if self.route:
            return [self]
        # Only the ONNX has one op for a recurrent layer.
        has_loops = any(node.op in op_kinds.LOOPS for node in program.nodes)
        return _ROUTES[::-1] if has_loops else _ROUTES

    def companion(self, path: Path) -> Path:
        return path.with_suffix(".bin")

    def obstacles(self, facts: Facts, node: Node, is_compiled: bool) -> Iterator[Obstacle | None]:
        return _ONNX.obstacles(facts, node, is_compiled)

    def lacks(self, facts: Facts, node: Node) -> Obstacle | None:
        lack = _ONNX.lacks(facts, node)
        if lack is None or converter.reads_op(node.op):
            return None
        return Obstacle("neither OpenVINO nor tf2onnx has a conversion for it", lack.remedy)

    def write(self, program: Program, path: Path, job: Job) -> None:
        """For a result that nobody checks: OpenVINO misreads several TensorFlow ops."""
        _FromOnnx().write(program, path, job)

    def check_installed(self) -> None:
        library.check_installed()

    def recognises(self, head: bytes) -> bool:
        return head.startswith((b"<?xml version=", b"<net "))

    def describe(self, loader: Loader, signature: str) -> Signature:
        return runner.describe(loader)

    def contents(self, path: Path) -> Contents:
        return runner.contents(path, self.companion(path))

    def load(self, loader: Loader) -> Runner:
        return runner.OpenVinoRunner(loader)

    def record(self, loader: Loader, signature: Signature, feeds: Arrays, calls: int) -> Recording:
        return profiling.record(loader, signature, feeds, calls)


class _FromSavedModel(OpenVino):
    route = "from the SavedModel"

    def write(self, program: Program, path: Path, job: Job) -> None:
        renamed = program.copy()
        renamed.declare(converter.with_distinct_names(select_signature(program)))
        with saved_for_converter(renamed) as folder:
            job.call(converter.write_ir, folder, select_signature(program), path, job.usual_shapes)


class _FromOnnx(OpenVino):
    route = "from ONNX"

    def write(self, program: Program, path: Path, job: Job) -> None:
        with Folder() as scratch:
            _ONNX.write(program, source := Path(scratch, "model.onnx"), job)
            job.call(converter.write_ir, source, select_signature(program), path, job.usual_shapes)


_ROUTES = [_FromSavedModel(), _FromOnnx()]
