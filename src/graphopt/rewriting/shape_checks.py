"""Keeps Grappler from removing a Reshape that rejects some inputs.

Grappler skips a Reshape that only another Reshape reads, whatever the first one checks. A pass
can make such a pair by adding the second, or by removing what stood between the two.
"""

from collections.abc import Iterator, Set

from graphopt.analysis import op_kinds
from graphopt.analysis.failures import demand_of, is_implied
from graphopt.ir import Node
from graphopt.rewriting.building import Builder
from graphopt.rewriting.context import PassContext

_LOOKS_THROUGH = op_kinds.UNARY | op_kinds.ops("Identity Snapshot StopGradient CheckNumerics")


def note_skipped(context: PassContext) -> None:
    """Remember the checks that Grappler skips as it is, which a result need not make either."""
    for first, second in _pairs(context, frozenset()):
        if _loses_check(context, first, second):
            context.skipped_checks.add(first.name)


def shield(context: PassContext) -> None:
    """Put an EnsureShape, which costs nothing, behind each other Reshape that is at risk."""
    # Grappler may work a shape out, which then no longer counts as a reader.
    pairs = [p for p in _pairs(context, {"Shape"}) if p[0].name not in context.skipped_checks]
    with context.editing():
        for first, second in pairs:
            shape = context.facts.of(first.output()).shape
            if shape is not None and _loses_check(context, first, second):
                shielded = Builder(second).op(
                    "EnsureShape", second.inputs[0], shape=(None,) * len(shape)
                )
                second.graph.set_input(second, 0, shielded)


def _loses_check(context: PassContext, first: Node, second: Node) -> bool:
    scope = context.facts.scope(first.graph)
    return not is_implied(scope, first, demand_of(scope, second))


def _pairs(context: PassContext, ignored: Set[str]) -> Iterator[tuple[Node, Node]]:
    def source_of(node: Node) -> Node | None:
        source = node.inputs[0].node
        readers = [r for _, r, _ in source.graph.data_edges(source) if r.op not in ignored]
        return source if len(readers) == 1 else None

    for graph in context.program.graphs:
        for second in graph.find("Reshape"):
            first = source_of(second)
            while first is not None and first.op in _LOOKS_THROUGH:
                first = source_of(first)
            if first is not None and first.op == "Reshape":
                yield first, second
