"""One frozen GraphDef, for the importers of other tools."""

from pathlib import Path

from graphopt.formats.detect import Format
from graphopt.formats.writer import write_graph_file
from graphopt.ir import Program
from graphopt.targets.job import Job
from graphopt.targets.target import Target, register_target


@register_target
class FrozenGraph(Target):
    name = "graphdef"
    commands = ("export",)
    suffix, default_ending = ".pb", "-frozen.pb"
    shapes = "dynamic"
    prefers = ("activations",)
    runs_in_tensorflow = True

    def write(self, program: Program, path: Path, job: Job) -> None:
        write_graph_file(program, Format.GRAPH_DEF, path.suffix == ".pbtxt", path)
