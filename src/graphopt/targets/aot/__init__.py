"""C++ that XLA compiles ahead of time, which needs no TensorFlow to run."""

from collections.abc import Iterator
from pathlib import Path

from graphopt.analysis.facts import Facts
from graphopt.ir import Node, Program, types
from graphopt.targets import obstacles
from graphopt.targets.aot import runner
from graphopt.targets.aot.writing import HEADER, write_aot
from graphopt.targets.job import Job
from graphopt.targets.runner import Loader, Runner
from graphopt.targets.target import Obstacle, Target, register_target


@register_target
class Aot(Target):
    name, default_ending, converter = "aot", "-aot", "XLA's compiler"
    commands = ("inspect", "export")
    own_files = (HEADER,)
    shapes = "fixed"
    needs = ("portable-rnn", "simplify", "depthwise")

    def obstacles(self, facts: Facts, node: Node, is_compiled: bool) -> Iterator[Obstacle | None]:
        shape = facts.of(node.output()).shape if node.op == "Placeholder" else ()
        if types.element_count(shape) is None:
            yield Obstacle(f"its shape {types.format_shape(shape)} is not fixed", "fix-shapes")

    def lacks(self, facts: Facts, node: Node) -> Obstacle | None:
        return obstacles.no_xla_kernel(facts.program, node)

    def write(self, program: Program, path: Path, job: Job) -> None:
        write_aot(program, path, job)

    def check_installed(self) -> None:
        runner.check_tools()

    def load(self, loader: Loader) -> Runner:
        return runner.AotRunner(loader)
