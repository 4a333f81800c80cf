"""Makes a model that draws random numbers repeatable."""

from graphopt.analysis import op_kinds
from graphopt.formats.model import Model
from graphopt.ir import Node, Program, Signature
from graphopt.measure.safety import nodes_run


def random_source(program: Program, signature: Signature) -> Node | None:
    """A node whose draws differ from one load to the next."""
    return next(filter(_is_unseeded, nodes_run(program, signature)), None)


def seeded(model: Model) -> Model:
    copy = model.copy()
    for program in copy.programs:
        fix_seeds(program)
    return copy


def fix_seeds(program: Program) -> None:
    for node in filter(_is_unseeded, program.nodes):
        node.set_attr("seed", 1)


def _is_unseeded(node: Node) -> bool:
    is_random = node.op in op_kinds.RANDOM or node.attr("seed2") is not None
    return is_random and not node.attr("seed") and not node.attr("seed2")
