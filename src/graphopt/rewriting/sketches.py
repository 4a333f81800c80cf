"""Keeps a small picture of each kind of rewrite: the ops that went, and those that came."""

from collections.abc import Iterable

from graphopt.ir import Node, Value
from graphopt.rewriting.results import Sketch, SketchNode
from graphopt.rewriting.rewriter import Rewriter

_MAX_PER_RULE = 4
_MAX_NODES = 40


def record(rw: Rewriter, rule_name: str, doomed: Iterable[Node]) -> None:
    """Call it before the commit, while both versions are in the graph."""
    removed = list(doomed)
    sketches = rw.context.report.sketches
    kind = (rule_name, *sorted(n.op for n in removed), "", *(n.op for n in rw.added))
    if kind in sketches or len(removed) + len(rw.added) > _MAX_NODES:
        return
    if sum(known[0] == rule_name for known in sketches) < _MAX_PER_RULE:
        results = [value for outputs in rw.replacements.values() for value in outputs]
        before = _side(rw, removed, [node.output() for node in rw.replacements])
        sketches[kind] = Sketch(
            rw.context.site(rw.root, rule_name), before, _side(rw, rw.added, results)
        )


def _side(rw: Rewriter, nodes: list[Node], results: list[Value]) -> tuple[SketchNode, ...]:
    read = [value.node for node in nodes for value in node.inputs]
    shown = dict.fromkeys([*read, *(value.node for value in results), *nodes])
    # Shapes cost an analysis, which a rewrite without verification may not have paid for.
    has_shapes = rw.context.settings.records_regions
    return tuple(
        SketchNode(
            node.name,
            node.op,
            rw.shape(node.output()) if has_shapes else None,
            tuple(value.node.name for value in node.inputs) if node in nodes else (),
            is_changed=node in nodes,
        )
        for node in shown
    )
