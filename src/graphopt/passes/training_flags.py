"""Tells a training flag or a dropout rate from any other input that has a default."""

from collections.abc import Iterator

import numpy as np

from graphopt.analysis import calls, op_kinds, training
from graphopt.analysis.fact import Fact
from graphopt.analysis.facts import Facts
from graphopt.analysis.op_kinds import MERGES, SWITCHES
from graphopt.analysis.origins import readers_through
from graphopt.ir import Node, Program
from graphopt.ir.traversal import reachable

_CARRIERS = op_kinds.ELEMENTWISE | op_kinds.ops("Identity Squeeze Select")


def selects_training(program: Program, setting: Node, default: np.ndarray) -> bool:
    """Whether another value than the default would turn on training work."""
    facts = Facts(program, {setting.output().name: Fact.of_array(default)})
    carriers = _CARRIERS | SWITCHES | MERGES | op_kinds.BRANCHES | {"Const"}

    def following(node: Node) -> list[Node]:
        is_scalar = node.op in carriers and any(facts.of(v).shape == () for v in node.outputs)
        return node.graph.successors(node) if node is setting or is_scalar else []

    reached = reachable([setting], following)
    masks = [*reached, *(r for n in reached if n.outputs for r in n.output().readers)]
    if any(training.is_dropout_mask(mask) and _sets_rate(mask, reached) for mask in masks):
        return True
    if default.dtype != bool:
        return False
    predicates = readers_through(setting, _CARRIERS)
    return any(
        training.is_training_work(facts, node)
        for choice in reached
        if choice.op in SWITCHES | op_kinds.BRANCHES
        if choice.inputs[choice.op in SWITCHES].node in predicates
        for node in _not_taken(facts, choice)
    )


def _sets_rate(mask: Node, reached: dict[Node, None]) -> bool:
    """Otherwise the mask only lies in a branch that the setting selects."""
    compared = mask.inputs[0].node if mask.op == "Floor" else mask
    return any(
        source in reached and source.op != "Const" and not source.control_inputs
        for source in (value.node for value in compared.inputs)
    )


def _not_taken(facts: Facts, choice: Node) -> Iterator[Node]:
    """What only another value selects, short of conditionals that have flags of their own."""
    is_switch = choice.op in SWITCHES
    taken = facts.of(choice.inputs[is_switch]).small
    side = int(taken is None or not taken.any())
    if is_switch:
        if readers := choice.output(side).readers:
            yield from training.copied_from(choice.inputs[:1])
        stops = SWITCHES | MERGES
        yield from reachable(readers, lambda n: () if n.op in stops else n.graph.successors(n))
        return
    program = facts.program
    for body in calls.bodies(program, choice)[1 - side : 2 - side]:
        passed = zip(body.arguments, calls.operands(choice), strict=True)
        yield from training.copied_from(v for a, v in passed if body.successor_count(a))
        yield from reachable(
            body,
            lambda n: (
                inner
                for function in (() if n.op in op_kinds.BRANCHES else calls.bodies(program, n))
                for inner in function
            ),
        )
