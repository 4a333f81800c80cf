"""Computes each common subexpression once."""

import hashlib
from collections.abc import Hashable

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.ir import Graph, Node, types
from graphopt.ir.node import INTERFACE_OPS
from graphopt.ir.traversal import topological_order
from graphopt.rewriting import PassContext
from graphopt.rewriting.replacing import replace_node

# An Identity that is still there stands for a result, a branch or a wait.
_DISTINCT = INTERFACE_OPS | op_kinds.V1_CONTROL_FLOW | op_kinds.PLACEHOLDERS | {"Identity", "NoOp"}
_DESCRIPTIVE_ATTRS = ("_output_shapes", "_class")


def merge_duplicates(context: PassContext, graph: Graph) -> int:
    """Returns the number of merged nodes other than constants."""
    first: dict[Hashable, Node] = {}
    count = 0
    for node in topological_order(graph):
        if not _may_merge(context, node):
            continue
        twin = first.setdefault(_identity_of(node), node)
        if twin is node or node.name in graph.pinned:
            continue
        context.applied(node, "merge duplicate")
        replace_node(node, twin.outputs)
        count += node.op != "Const"
    return count


def _may_merge(context: PassContext, node: Node) -> bool:
    return (
        node.op not in _DISTINCT
        and bool(node.outputs)
        and node.name not in node.graph.fed
        and context.facts.effects.of(node) is Effect.NONE
        # Sharing a list would make each later write copy it.
        and types.HANDLES.isdisjoint(node.output_dtypes or ())
        and not calls.has_custom_gradient(node)
    )


def _identity_of(node: Node) -> Hashable:
    digest = hashlib.sha256()
    for name in sorted(node.attrs):
        if name not in _DESCRIPTIVE_ATTRS:
            encoded = node.attrs[name].SerializeToString(deterministic=True)
            digest.update(f"{name}:{len(encoded)}:".encode())
            digest.update(encoded)
    waits = frozenset(node.control_inputs)
    return node.op, node.device, digest.digest(), tuple(node.inputs), waits
