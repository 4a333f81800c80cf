"""Computes each common subexpression once."""

import hashlib
import pickle
from collections.abc import Hashable

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.evaluate import DESCRIPTIVE_ATTRS, attr_key
from graphopt.ir import Graph, Node, types
from graphopt.ir.traversal import topological_order
from graphopt.rewriting import PassContext
from graphopt.rewriting.replacing import replace_node

# An Identity that is still there stands for a result, a branch or a wait.
_DISTINCT = op_kinds.STRUCTURAL | {"Identity", "NoOp"}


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
    # A digest, so that the table holds no copy of each weight.
    digest = hashlib.sha256(pickle.dumps(attr_key(node, node.attrs.keys() - DESCRIPTIVE_ATTRS)))
    return node.op, node.device, digest.digest(), tuple(node.inputs), frozenset(node.control_inputs)
