"""Writes a frozen graph as ONNX.

tf2onnx converts the ordinary ops. The graph is cut open around what tf2onnx does slowly or badly
(large weights, loops, branches, and layers that ONNX has one op for), and put together again here.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from graphopt.analysis import op_kinds
from graphopt.analysis.facts import Facts
from graphopt.errors import InputError
from graphopt.ir import Node, Program, Signature
from graphopt.passes.erfc_to_erf import why_erfc_stays
from graphopt.rewriting.results import Caveat
from graphopt.targets import obstacles
from graphopt.targets.job import Job
from graphopt.targets.lowering import PLAIN_FORMS
from graphopt.targets.onnx import converter, runner
from graphopt.targets.onnx.converter import OPSET, OPSETS
from graphopt.targets.onnx.onnx_forms import ONNX_FORMS
from graphopt.targets.onnx.quantiser import OnnxQuantiser
from graphopt.targets.runner import Arrays, Loader, Recording, Runner
from graphopt.targets.target import Contents, Obstacle, Target, register_target


@register_target
class Onnx(Target):
    name, suffix, converter = "onnx", ".onnx", "tf2onnx"
    needs = ("portable-rnn", "simplify", "no-xla:keep_groups=true", "split-complex", *PLAIN_FORMS)
    lowering, promise = ONNX_FORMS, 2
    fuses_attention, has_string_tables = False, True
    opset, quantiser = OPSET, OnnxQuantiser()

    def configured(self, options: Mapping[str, Any]) -> Target:
        import onnx

        super().configured({key: value for key, value in options.items() if key != "opset"})
        if (opset := options.get("opset", OPSET)) == OPSET:
            return self
        if not OPSETS.start <= opset <= (newest := onnx.defs.onnx_opset_version()):
            raise InputError(f"Cannot write opset {opset}. Choose from {OPSETS.start} to {newest}.")
        chosen = copy.copy(self)
        chosen.opset = opset
        return chosen

    def routes(self, program: Program) -> Sequence[Target]:
        """The plain file comes first, since every runtime reads it."""
        ops = {node.op for node in program.nodes}
        may_attend = "Softmax" in ops and not ops.isdisjoint(op_kinds.PRODUCTS - {"MatMul"})
        is_plain = not self.route and self.opset == OPSET
        return [self, _FOR_ONNX_RUNTIME] if may_attend and is_plain else [self]

    def obstacles(self, facts: Facts, node: Node, is_compiled: bool) -> Iterator[Obstacle | None]:
        yield from (obstacles.xla_op(node), obstacles.compiled_call(facts.program, node))

    def lacks(self, facts: Facts, node: Node) -> Obstacle | None:
        if node.op in converter.supported_ops(min(self.opset, OPSETS[-1])):
            return None
        remedy = None
        if node.op == "Erfc":
            remedy = "erfc-to-exp" if why_erfc_stays(facts, node) else "erfc-to-erf"
        return Obstacle("tf2onnx has no conversion for it", remedy)

    def write(self, program: Program, path: Path, job: Job) -> None:
        # ONNX's own import is slow enough to keep out of the commands that do not need it.
        from graphopt.targets.onnx import assembly
        from graphopt.targets.onnx.pieces import cut_into_pieces

        opset = min(self.opset, OPSETS[-1])
        pieces = cut_into_pieces(program, self.fuses_attention, opset)
        graphs = job.call(converter.convert_graphs, [p.task for p in pieces.values()], opset)
        converted = dict(zip(pieces, graphs, strict=True))
        assembly.save(program, pieces, converted, path, (opset, self.opset))

    def recognises(self, head: bytes) -> bool:
        # It starts with its IR version. A SavedModel starts with the same field, set to 1.
        return len(head) > 2 and head[0] == 0x08 and 3 <= head[1] < 0x40

    def describe(self, loader: Loader, signature: str) -> Signature:
        return runner.describe(loader)

    def contents(self, path: Path) -> Contents:
        from graphopt.targets.onnx.contents import contents

        return contents(path)

    def load(self, loader: Loader) -> Runner:
        return runner.OnnxRunner(loader)

    def record(self, loader: Loader, signature: Signature, feeds: Arrays, calls: int) -> Recording:
        from graphopt.targets.onnx.profiling import record

        return record(loader, signature, feeds, calls)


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
