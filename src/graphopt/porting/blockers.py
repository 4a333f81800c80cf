"""Finds what keeps a signature from a target, where it hides, and which pass removes it."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.facts import Facts
from graphopt.ir import Node, Program, Signature
from graphopt.ir.traversal import topological_order
from graphopt.pipelines.catalogue import find_pass
from graphopt.porting.isolating import drop_annotations
from graphopt.rewriting.context import Settings
from graphopt.rewriting.pipeline import run_pass
from graphopt.targets import Target
from graphopt.targets import obstacles as common
from graphopt.targets.lowering import tables
from graphopt.targets.target import Obstacle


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

    @classmethod
    def at(cls, node: Node, obstacle: Obstacle, outer_layer: str = "") -> "Blocker":
        layer = calls.without_calls(node.name).rpartition("/")[0] or outer_layer
        return cls(node.op, obstacle.reason, node.name, node.graph.name, layer, obstacle.remedy)

    def __str__(self) -> str:
        return f"{self.op} ({calls.without_calls(self.node) or self.node}): {self.reason}"


def lacking(program: Program, target: Target) -> list[Blocker]:
    """In a frozen graph that has had the target's passes."""
    facts = Facts(program)
    return [
        Blocker.at(node, Obstacle(obstacle.reason))
        for graph in program.graphs
        for node in topological_order(graph)
        if not common.is_dissolved(program, node) and node.op not in op_kinds.TABLE_FINDS
        if (obstacle := common.unregistered(program, node) or target.lacks(facts, node))
    ]


def undefined_ops(program: Program, signature: Signature) -> list[Blocker]:
    """Unregistered ones that the file does not describe either, so that no type is known."""
    call_graph = calls.CallGraph(program)
    served = call_graph.signature_nodes(signature)
    return [
        Blocker.at(node, obstacle)
        for node in itertools.chain(served, *call_graph.functions_of(served))
        if node.op_def is None and (obstacle := common.unregistered(program, node))
    ]


def culprits(program: Program, failure: str) -> list[Blocker]:
    """The node that a converter's or a runtime's message names."""
    words = {word.partition("__")[0] for word in re.findall(r"[\w./-]+", failure)}
    named = [n for n in program.nodes if n.name in words and not common.is_dissolved(program, n)]
    node = max(named, key=lambda node: len(node.name), default=None)
    return [] if node is None else [Blocker.at(node, Obstacle(failure.rstrip(".")))]


def held_state(node: Node) -> Obstacle | None:
    """What is left of it in a frozen graph."""
    if node.op in op_kinds.VARIABLES:
        return Obstacle("neither a checkpoint nor loading gives the variable a value")
    if "Table" in node.op and "Hash" not in node.op and tables.own_keys(node) is None:
        return Obstacle("the model changes the table, or it cannot be loaded here")
    return None


def unfaithful(detail: str) -> Obstacle:
    return Obstacle(f"it has no faithful conversion: {detail}")


def find_blockers(program: Program, signature: Signature, target: Target) -> list[Blocker]:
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


def obstacles(program: Program, signature: Signature, target: Target) -> Iterator[Blocker]:
    """In the order of the graph, once for each place that calls the node's function."""
    facts, lowered = Facts(program), _lowered(program, target)
    call_graph = facts.calls

    def objections(node: Node, is_compiled: bool) -> Iterator[Obstacle | None]:
        yield from (common.unregistered(program, node), common.cudnn(node))
        yield common.lost_reference(node)
        yield from target.obstacles(facts, node, is_compiled)
        if (node.graph.name, node.name) in lowered:
            yield lowered[node.graph.name, node.name]
        elif not common.is_dissolved(program, node):
            yield target.lacks(facts, node)

    live = call_graph.signature_nodes(signature)
    pending = [(node, "", False) for node in reversed(list(program.main)) if node in live]
    entered: set[Node] = set()
    while pending:
        node, outer_layer, is_compiled = pending.pop()
        layer = node.name.rpartition("/")[0] or outer_layer
        if found := next(filter(None, objections(node, is_compiled)), None):
            yield Blocker.at(node, found, outer_layer)
        if node not in entered:
            entered.add(node)
            is_compiled = is_compiled or calls.must_compile(program, node)
            inner = [n for function in call_graph.referenced(node) for n in function]
            pending += [(n, layer, is_compiled) for n in reversed(inner)]


def _lowered(program: Program, target: Target) -> dict[tuple[str, str], Obstacle | None]:
    """An op that the target's own pass spells out needs nothing of the converter."""
    if target.lowering is None:
        return {}
    plain = program.copy()  # As an export leaves it, so that no guard declines in vain.
    plain.main.fed.clear()
    for graph in plain.graphs:
        drop_annotations(graph)
    report = run_pass(plain, find_pass(target.lowering), {}, Settings(records_regions=False))
    return {(site.function, site.node): None for site in report.applied_sites} | {
        (site.function, site.node): unfaithful(site.detail) for site in report.declined_sites
    }
