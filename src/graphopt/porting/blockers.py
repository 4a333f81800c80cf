"""Finds what keeps a signature from a target, where it hides, and which pass removes it."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from graphopt.analysis import calls
from graphopt.ir import Node, Program, Signature
from graphopt.pipelines.catalogue import find_pass
from graphopt.porting.support import Support
from graphopt.rewriting import PassContext
from graphopt.rewriting.context import Settings
from graphopt.rewriting.pipeline import run_pass


@dataclass(frozen=True)
class Blocker:
    op: str
    reason: str
    node: str
    function: str
    """Empty for the main graph."""
    layer: str
    """The name scope of the node, or else of the call that leads to it."""
    remedy: str | None
    """The pass that removes it."""

    def __str__(self) -> str:
        return f"{self.op} ({self.layer or self.node}): {self.reason}"


def find_blockers(program: Program, signature: Signature, target: str) -> list[Blocker]:
    """A remedy is named only if it did remove the op from a copy."""
    found = list(obstacles(program, signature, target))
    remedies = {b.remedy for b in found if b.remedy and not find_pass(b.remedy).changes_signature}
    if not remedies:
        return found
    trial, refusals = program.copy(), {}
    for name in sorted(remedies):
        report = run_pass(trial, find_pass(name), {}, Settings(records_regions=False))
        refusals.update(
            {site.node: f"{name} declines: {site.detail}" for site in report.declined_sites}
        )
    left = {(b.op, b.node, b.remedy) for b in obstacles(trial, signature, target)}
    return [
        dataclasses.replace(
            b, remedy=None, reason=f"{b.reason}; {refusals.get(b.node, 'no pass removes it')}"
        )
        if b.remedy in remedies and (b.op, b.node, b.remedy) in left
        else b
        for b in found
    ]


def obstacles(program: Program, signature: Signature, target: str) -> Iterator[Blocker]:
    """In the order of the graph, once for each place that calls the node's function."""
    context = PassContext(program)
    support, call_graph = Support(context, target), context.facts.calls
    live = call_graph.signature_nodes(signature)
    pending = [(node, "", False) for node in reversed(list(program.main)) if node in live]
    entered: set[Node] = set()
    while pending:
        node, outer_layer, is_compiled = pending.pop()
        layer = node.name.rpartition("/")[0] or outer_layer
        if (found := support.obstacle(node, is_compiled)) is not None:
            yield Blocker(node.op, found.reason, node.name, node.graph.name, layer, found.remedy)
        if node not in entered:
            entered.add(node)
            is_compiled = is_compiled or calls.must_compile(program, node)
            inner = [n for function in call_graph.referenced(node) for n in function]
            pending += [(n, layer, is_compiled) for n in reversed(inner)]
