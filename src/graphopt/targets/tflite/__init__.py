"""TFLite, with built-in ops only unless others are asked for."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from graphopt.analysis.facts import Facts
from graphopt.ir import Node, Program, Signature
from graphopt.passes.lower_lists.families import LOWERED_OPS
from graphopt.rewriting.results import Caveat
from graphopt.targets import obstacles
from graphopt.targets.job import Job
from graphopt.targets.lowering import PLAIN_FORMS
from graphopt.targets.quantising import Quantiser
from graphopt.targets.runner import Arrays, Loader, Recording, Runner
from graphopt.targets.target import Contents, Obstacle, Target, register_target
from graphopt.targets.tflite import profiling, runner
from graphopt.targets.tflite.contents import contents
from graphopt.targets.tflite.converter import Flags, has_builtin, write
from graphopt.targets.tflite.quantiser import TfliteQuantiser, check_integer_only
from graphopt.targets.tflite.tflite_forms import TFLITE_FORMS

_CONVOLUTIONS = ("channels-last", "depthwise", "split-groups")
_COMPLEX = "split-complex:keep_rfft=true"


@register_target
class Tflite(Target):
    name, suffix, converter = "tflite", ".tflite", "The TFLite converter"
    needs = ("portable-rnn", "simplify", "lower-xla", *_CONVOLUTIONS, _COMPLEX, *PLAIN_FORMS)
    prefers = ("hoist-slices",)
    lowering, promise = TFLITE_FORMS, 1
    keeps_state = has_string_tables = True
    last_resort = "select_tf_ops"
    flags = Flags()
    quantiser: Quantiser | None = TfliteQuantiser()
    has_integer_only = True

    def configured(self, options: Mapping[str, Any]) -> Target:
        super().configured({key: value for key, value in options.items() if key != "select_tf_ops"})
        return _WithTfOps() if options else self

    def with_trained_ranges(self, integer_only: bool) -> Target:
        twin = Tflite()
        twin.keeps_ranges, twin.flags = True, Flags(False, "int8", True, integer_only)
        return twin

    def obstacles(self, facts: Facts, node: Node, is_compiled: bool) -> Iterator[Obstacle | None]:
        yield obstacles.channels_first(node)

    def lacks(self, facts: Facts, node: Node) -> Obstacle | None:
        if has_builtin(node.op) or node.op in ("Erf", "Erfc"):
            return None
        if node.op not in LOWERED_OPS:
            return obstacles.xla_op(node) or Obstacle("TFLite has no built-in op for it")
        shape = facts.of(node.inputs[0]).small
        is_fixed = shape is not None and (shape >= 0).all()
        if node.op != "TensorListReserve" or is_fixed or not node.output().readers:
            return None
        return Obstacle("the list's items have no fixed shape", "lower-lists")

    def write(self, program: Program, path: Path, job: Job) -> None:
        write(program, path, job, self.flags)
        if self.flags.integer_ends:
            job.call(check_integer_only, path)

    def recognises(self, head: bytes) -> bool:
        return head[4:8] == b"TFL3"

    def describe(self, loader: Loader, signature: str) -> Signature:
        return runner.describe(loader, signature)

    def contents(self, path: Path) -> Contents:
        return contents(path)

    def load(self, loader: Loader) -> Runner:
        return runner.TfliteRunner(loader)

    def record(self, loader: Loader, signature: Signature, feeds: Arrays, calls: int) -> Recording:
        return profiling.record(loader, signature, feeds, calls)


class _WithTfOps(Tflite):
    flags, last_resort, quantiser = Flags(selects_tf_ops=True), "", None
    caveats = (
        Caveat(
            "runtime-ops",
            "An op that TFLite lacks stays TensorFlow's, and then needs the Select TF ops library.",
        ),
    )

    def can_run(self, path: Path) -> bool:
        return not contents(path).foreign
