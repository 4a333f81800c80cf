"""Writes a frozen graph as ONNX.

tf2onnx converts the ordinary ops. The graph is cut open around what tf2onnx does slowly or badly
(large weights, loops, branches, and layers that ONNX has one op for), and put together again here.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from graphopt.analysis import op_kinds
from graphopt.analysis.facts import Facts
from graphopt.ir import Node, Program, Signature
from graphopt.passes.erfc_to_erf import why_erfc_stays
from graphopt.rewriting.results import Caveat
from graphopt.targets import obstacles
from graphopt.targets.job import Job
from graphopt.targets.lowering import PLAIN_FORMS
from graphopt.targets.onnx import converter, runner
from graphopt.targets.onnx.onnx_forms import ONNX_FORMS
from graphopt.targets.runner import Loader, Runner
from graphopt.targets.target import Obstacle, Target, register_target


@register_target
class Onnx(Target):
    name, suffix, converter = "onnx", ".onnx", "tf2onnx"
    needs = (*Target.needs, *PLAIN_FORMS)
    lowering, promise = ONNX_FORMS, 2
    fuses_attention = False

    def routes(self, program: Program) -> Sequence[Target]:
        """The plain file comes first, since every runtime reads it."""
        ops = {node.op for node in program.nodes}
        may_attend = "Softmax" in ops and not ops.isdisjoint(op_kinds.PRODUCTS - {"MatMul"})
        return [self, _FOR_ONNX_RUNTIME] if may_attend and not self.route else [self]

    def obstacles(self, facts: Facts, node: Node, is_compiled: bool) -> Iterator[Obstacle | None]:
        yield from (obstacles.xla_op(node), obstacles.compiled_call(facts.program, node))

    def lacks(self, facts: Facts, node: Node) -> Obstacle | None:
        if node.op in converter.supported_ops() or node.op.startswith("TensorArray"):
            return None
        remedy = None
        if node.op == "Erfc":
            remedy = "erfc-to-exp" if why_erfc_stays(facts, node) else "erfc-to-erf"
        return Obstacle("tf2onnx has no conversion for it", remedy)

    def write(self, program: Program, path: Path, job: Job) -> None:
        # ONNX's own import is slow enough to keep out of the commands that do not need it.
        from graphopt.targets.onnx import assembly
        from graphopt.targets.onnx.pieces import cut_into_pieces

        pieces = cut_into_pieces(program, self.fuses_attention)
        converted = job.call(converter.convert_graphs, [piece.task for piece in pieces.values()])
        assembly.save(program, pieces, dict(zip(pieces, converted, strict=True)), path)

    def recognises(self, head: bytes) -> bool:
        # It starts with its IR version. A SavedModel starts with the same field, set to 1.
        return len(head) > 2 and head[0] == 0x08 and 3 <= head[1] < 0x40

    def describe(self, loader: Loader, signature: str) -> Signature:
        return runner.describe(loader)

    def load(self, loader: Loader) -> Runner:
        return runner.OnnxRunner(loader)


class _ForOnnxRuntime(Onnx):
    route, fuses_attention = "with ONNX Runtime's attention op", True
    caveats = (
        Caveat(
            "runtime-ops",
            "Attention is an op of ONNX Runtime's own, which other runtimes may lack. "
            "`graphopt export --to onnx` tries standard ops first.",
        ),
    )


_FOR_ONNX_RUNTIME = _ForOnnxRuntime()
