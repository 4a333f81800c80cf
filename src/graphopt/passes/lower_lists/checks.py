"""A list op checks shapes that the tensor op in its place would not."""

from graphopt.analysis.facts import Facts
from graphopt.analysis.loops import integer
from graphopt.ir import Node
from graphopt.passes.lower_lists.families import Family
from graphopt.rewriting.building import Builder


def keep_checks(facts: Facts, family: Family) -> None:
    """Add an EnsureShape for each check that is not sure to pass."""
    lengths = {_length(facts, source) for source in family.sources}
    for node in family.operations:
        if node.op == "TensorListFromTensor":
            _check_items(facts, node)
        elif node.op == "TensorListStack":
            count, shape = node.attr("num_elements"), facts.of(node.output()).shape
            if count >= 0 and lengths != {count} and shape:
                wanted = (count, *[None] * (len(shape) - 1))
                checked = Builder(node).op("EnsureShape", node.output(), shape=wanted)
                node.graph.redirect(node.output(), checked)


def _length(facts: Facts, source: Node) -> int | None:
    if source.op == "TensorListReserve":
        return integer(facts.of(source.inputs[1]))
    return (facts.of(source.inputs[0]).shape or (None,))[0]


def _check_items(facts: Facts, node: Node) -> None:
    tensor, declared = node.inputs[0], facts.of(node.inputs[1]).small
    if declared is None or not declared.ndim:
        return
    wanted = (None, *(None if size < 0 else size for size in declared.tolist()))
    found = facts.of(tensor).shape or ()
    if len(found) != len(wanted) or any(
        size not in (None, known) for size, known in zip(wanted, found, strict=True)
    ):
        node.graph.set_input(node, 0, Builder(node).op("EnsureShape", tensor, shape=wanted))
