"""TensorFlow itself: as it comes, on a CPU, and on a CPU without XLA."""

import re
from collections.abc import Iterator, Sequence

from graphopt.analysis.compilability import kernel_gap
from graphopt.analysis.convolution import is_grouped
from graphopt.analysis.facts import Facts
from graphopt.analysis.op_kinds import FULL_CONVOLUTIONS
from graphopt.ir import Node
from graphopt.passes.no_xla.tags import is_xla_op, xla_tags
from graphopt.targets import obstacles
from graphopt.targets.target import REGISTERED, Command, Obstacle, Target, register_target
from graphopt.tfapi.registries import has_cpu_kernel


@register_target
class TensorFlow(Target):
    name = "tensorflow"
    commands = ("optimize", "cost")
    needs = ()
    runs_in_tensorflow = True


TENSORFLOW = REGISTERED[TensorFlow.name]


@register_target
class Cpu(Target):
    name = "cpu"
    commands: Sequence[Command] = ("inspect",)

    def obstacles(self, facts: Facts, node: Node, is_compiled: bool) -> Iterator[Obstacle | None]:
        yield _pinned(node)
        if not is_compiled:
            yield obstacles.channels_first(node)
        if not obstacles.is_dissolved(facts.program, node):
            yield obstacles.no_xla_kernel(facts.program, node) if is_compiled else _no_kernel(node)


@register_target
class NoXla(Cpu):
    name = "no-xla"

    def obstacles(self, facts: Facts, node: Node, is_compiled: bool) -> Iterator[Obstacle | None]:
        yield from (_pinned(node), obstacles.xla_op(node))
        yield obstacles.compiled_call(facts.program, node)
        if tags := [tag for tag in xla_tags(node.attrs) if node.attr(tag) not in (False, "")]:
            yield Obstacle(f"it is tagged {min(tags)}", "no-xla")
        yield obstacles.channels_first(node)
        if node.op in FULL_CONVOLUTIONS and is_grouped(
            node, *(facts.of(v).shape for v in node.inputs)
        ):
            yield Obstacle("grouped convolutions lack fused and gradient kernels", "no-xla")
        yield from super().obstacles(facts, node, False)


def _pinned(node: Node) -> Obstacle | None:
    if re.search("(?i)(gpu|tpu):|/job:(?!localhost)", node.device):
        return Obstacle(f"it is pinned to {node.device}", "clear-devices")
    return None


def _no_kernel(node: Node) -> Obstacle | None:
    detail = None if is_xla_op(node.op) else kernel_gap(node, has_cpu_kernel)
    return None if detail is None else Obstacle(f"there is no CPU kernel for it{detail}")
