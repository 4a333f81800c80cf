"""TFLite, with built-in ops only."""

from collections.abc import Iterator
from pathlib import Path

from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.facts import Facts
from graphopt.ir import Node, Program, Signature
from graphopt.passes.lower_lists.families import LOWERED_OPS
from graphopt.rewriting.recognisers.gelu import gelus_around
from graphopt.targets import obstacles
from graphopt.targets.job import Job, saved_for_converter
from graphopt.targets.lowering import PLAIN_FORMS
from graphopt.targets.runner import Loader, Runner
from graphopt.targets.target import Obstacle, Target, register_target
from graphopt.targets.tflite import runner
from graphopt.targets.tflite.converter import convert_to_builtins, has_builtin
from graphopt.targets.tflite.tflite_forms import TFLITE_FORMS

_CONVOLUTIONS = ("channels-last", "depthwise", "split-groups")


@register_target
class Tflite(Target):
    name, suffix, converter = "tflite", ".tflite", "The TFLite converter"
    needs = ("portable-rnn", "simplify", "lower-xla", *_CONVOLUTIONS, *PLAIN_FORMS)
    prefers = ("hoist-slices",)
    lowering, promise = TFLITE_FORMS, 1

    def obstacles(self, facts: Facts, node: Node, is_compiled: bool) -> Iterator[Obstacle | None]:
        yield obstacles.channels_first(node)
        if node.op in ("Erf", "Erfc") and not any(
            gelu.is_standard for gelu in gelus_around(facts.scope(node.graph), node)
        ):
            yield Obstacle("TFLite has it only inside GELU; export writes it as a series")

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
        with saved_for_converter(program) as folder:
            job.call(convert_to_builtins, folder, select_signature(program).name, path)

    def check_installed(self) -> None:
        runner.check_installed()

    def recognises(self, head: bytes) -> bool:
        return head[4:8] == b"TFL3"

    def describe(self, loader: Loader, signature: str) -> Signature:
        return runner.describe(loader, signature)

    def load(self, loader: Loader) -> Runner:
        return runner.TfliteRunner(loader)
