"""Runs a target's lowering rules, or asks what they would do."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphopt.ir import Node
from graphopt.rewriting import PassContext, Rewriter, apply_rules
from graphopt.rewriting.patterns import Match, Replacement, Rule


def lower(
    context: PassContext, rules: Sequence[Rule], where: Callable[[Node], bool] = lambda _: True
) -> None:
    apply_rules(context, [_restricted(rule, where) for rule in rules])


def would_lower(context: PassContext, node: Node, rules: Sequence[Rule]) -> bool:
    """Raises DeclinedError for a node that needs lowering and has none. Changes nothing."""
    for rule in rules:
        for match in rule.pattern.match(node.output(), Match()):
            rw = Rewriter(context, node, match)
            try:
                if rule.build(rw, **match.bindings) is not None:
                    return True
            finally:
                rw.roll_back()
    return False


def _restricted(rule: Rule, applies: Callable[[Node], bool]) -> Rule:
    """The rule for some roots only, and never for a node of its own: it may use the op it mends."""
    written: set[Node] = set()

    @functools.wraps(rule.build)
    def build(rw: Rewriter, **parts: Any) -> Replacement:
        if rw.root in written or not applies(rw.root):
            return None
        outputs = rule.build(rw, **parts)
        written.update(rw.added)
        if outputs is not None and "_output_shapes" not in rw.root.attrs:
            # The replacement inherits them. Converters could not infer as much from the new ops.
            rw.root.set_attr("_output_shapes", list(map(rw.shape, rw.root.outputs)), "list(shape)")
        return outputs

    return dataclasses.replace(rule, build=build)
