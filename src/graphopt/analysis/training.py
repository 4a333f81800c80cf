"""Recognises the work that only training does, and the flags that turn it on."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.fact import Fact
from graphopt.analysis.facts import Facts
from graphopt.analysis.origins import readers_through, sources_through
from graphopt.ir import Node, Program, Value
from graphopt.ir.traversal import behind_identities, reachable

UNIFORM = ("RandomUniform", "StatelessRandomUniformV2", "StatelessRandomUniform")
_SUMS = op_kinds.ops("Mean Sum")
_DIFFERENCES = op_kinds.ops("Sub SquaredDifference")
_COPIES = op_kinds.RESHAPES | op_kinds.COPIES | {"Cast"}
_ARITHMETIC = op_kinds.ELEMENTWISE | _COPIES
_FLAG_CARRIERS = op_kinds.ELEMENTWISE | op_kinds.ops("Identity Squeeze Select")
_SELECTIONS = op_kinds.BRANCHES | op_kinds.ops("Switch Merge")
_ASSIGNMENTS = op_kinds.ops(
    "Assign AssignAdd AssignSub AssignVariableOp AssignAddVariableOp AssignSubVariableOp"
)
# Not AssignAdd, with which a streaming model also counts and accumulates.
_STEPS = ("AssignSub", "Apply", "SparseApply", "ResourceApply", "ResourceSparseApply")


def is_training_work(facts: Facts, node: Node) -> bool:
    return (
        is_dropout_mask(node)
        or is_batch_statistic(facts, node)
        or node.op.startswith(_STEPS)
        or updates_statistics(node)
    )


def is_dropout_mask(node: Node) -> bool:
    """`uniform >= rate` or `floor(keep + uniform)`, where it zeroes some other tensor."""
    if node.op == "GreaterEqual":
        noise = node.inputs[:1]
    elif node.op == "Floor" and node.inputs[0].node.op in op_kinds.ADDS:
        noise = node.inputs[0].node.inputs
    else:
        return False
    masks = readers_through(node, _COPIES)
    readers = [reader for mask in masks for reader in mask.output().readers]
    return any(map(is_uniform, noise)) and any(map(_zeroes, readers))


def is_uniform(value: Value, is_idle: Callable[[Value, int], bool] = lambda *_: True) -> bool:
    """Older exports write the draw as `u * 1 + 0`. `is_idle` may check each operand for that."""
    node = behind_identities(value).node
    for ops, neutral in ((op_kinds.ADDS, 0), ({"Mul"}, 1)):
        if node.op in ops and is_idle(node.inputs[1], neutral):
            node = node.inputs[0].node
    return node.op in UNIFORM


def _zeroes(node: Node) -> bool:
    if node.op in ("Select", "SelectV2"):
        return node.inputs[2].node.op in ("Const", "ZerosLike", "Fill")
    return node.op == "Mul"


def is_batch_statistic(facts: Facts, node: Node) -> bool:
    """Whether the node measures its batch, for a batch norm to normalise with."""
    if node.op in _SUMS:
        axes, shape = facts.of(node.inputs[1]).small, facts.of(node.inputs[0]).shape
        if axes is None or 0 not in axes or (shape is not None and axes.size >= len(shape)):
            return False
        # An L2 norm scales without centring.
        return any(n.op in _DIFFERENCES and _normalises(n) for n in _computed_from(node))
    return _is_fused_statistic(node)


def updates_statistics(node: Node) -> bool:
    """Whether the node moves a batch norm's average towards what the norm just measured."""
    if node.op not in _ASSIGNMENTS:
        return False
    sources = sources_through([node.inputs[1].node], _ARITHMETIC)
    return any(_is_fused_statistic(n) or (n.op in _SUMS and _normalises(n)) for n in sources)


def moves_average(node: Node) -> bool:
    """As `updates_statistics`, but not where a calibration replaces a resource variable's value."""
    if not updates_statistics(node):
        return False
    handle = behind_identities(node.inputs[0])
    return any(
        _is_fused_statistic(source)
        or (source.op == "ReadVariableOp" and behind_identities(source.inputs[0]) == handle)
        for source in sources_through([node.inputs[1].node], _ARITHMETIC)
    )


def _copied_from(values: Iterable[Value]) -> dict[Node, None]:
    """The nodes that computed the values, give or take a change of shape or type."""
    return sources_through((value.node for value in values), _COPIES)


def _is_fused_statistic(node: Node) -> bool:
    if node.op not in op_kinds.BATCH_NORMS or not node.attr("is_training"):
        return False
    # Keras 2's layer norm lays its rows out as channels, and gives them no scale of their own.
    return node.attr("data_format") != "NCHW" or node.inputs[0].node.op != "Reshape"


def _normalises(statistic: Node) -> bool:
    return any(node.op == "Rsqrt" for node in _computed_from(statistic))


def _computed_from(statistic: Node) -> dict[Node, None]:
    carriers = _ARITHMETIC | _SUMS | _SELECTIONS

    def readers(node: Node) -> list[Node]:
        return [r for _, r, _ in node.graph.data_edges(node) if r.op in carriers]

    return reachable([statistic], readers)


def selects_training(program: Program, setting: Node, default: np.ndarray) -> bool:
    """Whether another value than the default would turn on training work."""
    facts = Facts(program, {setting.output().name: Fact.of_array(default)})
    carriers = _FLAG_CARRIERS | _SELECTIONS | {"Const"}

    def following(node: Node) -> list[Node]:
        is_scalar = node.op in carriers and any(facts.of(v).shape == () for v in node.outputs)
        return node.graph.successors(node) if node is setting or is_scalar else []

    reached = reachable([setting], following)
    masks = [*reached, *(r for n in reached if n.outputs for r in n.output().readers)]
    if any(is_dropout_mask(mask) and _sets_rate(mask, reached) for mask in masks):
        return True
    if default.dtype != bool:
        return False
    predicates = readers_through(setting, _FLAG_CARRIERS)
    return any(
        is_training_work(facts, node)
        for choice in reached
        if choice.op in op_kinds.SWITCHES | op_kinds.BRANCHES
        if choice.inputs[choice.op in op_kinds.SWITCHES].node in predicates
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
    is_switch = choice.op in op_kinds.SWITCHES
    taken = facts.of(choice.inputs[is_switch]).small
    side = int(taken is None or not taken.any())
    if is_switch:
        if readers := choice.output(side).readers:
            yield from _copied_from(choice.inputs[:1])
        stops = op_kinds.SWITCHES | op_kinds.MERGES
        yield from reachable(readers, lambda n: () if n.op in stops else n.graph.successors(n))
        return
    program = facts.program

    def inside(node: Node) -> Iterable[Node]:
        return () if node.op in op_kinds.BRANCHES else chain(*calls.bodies(program, node))

    for body in calls.bodies(program, choice)[1 - side : 2 - side]:
        passed = zip(body.arguments, calls.operands(choice), strict=True)
        yield from _copied_from(v for a, v in passed if body.successor_count(a))
        yield from reachable(body, inside)
