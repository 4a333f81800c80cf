"""Moves products and convolutions to a 16-bit type. Variables stay in float32, and so train."""

import re
from collections.abc import Collection

import numpy as np

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.facts import Scope
from graphopt.ir import Graph, Node, Value, types
from graphopt.ir.traversal import topological_order
from graphopt.passes.dense.products import as_matrix_product
from graphopt.passes.precision.casts import cast_inputs, keep_fetched_type
from graphopt.passes.precision.partition import SHAPE_QUERIES, low_nodes, origin
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, rule
from graphopt.rewriting.inlining import inline_nested
from graphopt.rewriting.recognisers.einsum import contraction_at

_PRODUCTS = sorted(
    op_kinds.PRODUCTS
    | op_kinds.ALL_CONVOLUTIONS
    | op_kinds.ops("Conv Conv2DBackpropInput Conv3DBackpropInputV2")
)
_FLOAT16_MAX = 65504


def lower(context: PassContext, dtype: str, kept: re.Pattern[str] | None) -> None:
    def may_change(node: Node) -> bool:
        return _why_fixed(context, node, kept) is None and node.name not in node.graph.pinned

    def products(graph: Graph) -> list[Node]:
        scope = context.facts.scope(graph)
        return [n for n in _float32_products(graph) if not _why_not(context, scope, n, dtype, kept)]

    graphs = _with_calls_inlined(context, [g for g in context.graphs if products(g)])
    einsums = {node for graph in graphs for node in products(graph) if node.op == "Einsum"}
    wide: set[Node] = set()  # Those that stay because the sizes of their summed axes are open.

    @rule(Op("Einsum", Any("a"), Any("b"), name="einsum"))
    def spell_out_einsum(rw: Rewriter, einsum: Node, a: Value, b: Value) -> Value | None:
        """On a CPU, Einsum adds up in 16 bits, and is 5 to 20 times slower than in float32."""
        labels = contraction_at(rw.scope, einsum) if einsum in einsums else None
        wide.update([einsum] if labels and len(labels.summed) > 1 else [])
        return labels and as_matrix_product(rw, a, b, labels)

    reported = len(context.report.applied_sites)
    apply_rules(context, [spell_out_einsum], graphs)
    del context.report.applied_sites[reported:]  # Each is reported below, as a product.

    plans = []
    for graph in graphs:
        scope = context.facts.scope(graph)
        for node in _float32_products(graph):
            if reason := _why_not(context, scope, node, dtype, kept):
                context.declined(node, reason)
        if chosen := dict.fromkeys(node for node in products(graph) if node not in wide):
            plans.append((graph, low_nodes(scope, chosen, may_change, dtype)))
            for node in chosen:
                context.applied(node, f"run {node.op} in {dtype}")
    for graph, low in plans:
        _retype([node for node in graph if node in low], dtype)
    if any(site.calls and "Depthwise" in site.detail for site in context.report.applied_sites):
        context.note(
            "On a CPU, depthwise convolutions are slower and coarser in 16 bits. "
            "keep=Depthwise leaves them in float32."
        )


def _float32_products(graph: Graph) -> list[Node]:
    return [
        node
        for node in graph.find(*_PRODUCTS)
        if node.output().dtype == "float32" and len(node.inputs) > 1
    ]


def _why_fixed(context: PassContext, node: Node, kept: re.Pattern[str] | None) -> str | None:
    if kept is not None and (kept.search(node.name) or kept.search(node.op)):
        return "keep matches it"
    if node.name in node.graph.fed:
        return "it can be fed by the caller"
    if calls.has_custom_gradient(node):
        return "it has a custom gradient"
    if context.facts.effects.reads_ref(node):
        return "it reads a variable by reference"
    return None


def _why_not(
    context: PassContext, scope: Scope, node: Node, dtype: str, kept: re.Pattern[str] | None
) -> str | None:
    if reason := _why_fixed(context, node, kept):
        return reason
    if node.op == "BatchMatMulV3" and {node.attr("Ta"), node.attr("Tb")} != {"float32"}:
        return "it mixes types already"
    for value in node.inputs:
        if value.dtype != "float32":
            continue
        if _holds_positions(value):
            return "an operand holds counts or positions, which 16 bits would round"
        known = scope.of(value).constant
        if dtype == "float16" and known and np.abs(known.array).max(initial=0) > _FLOAT16_MAX:
            return "a constant operand is beyond the range of float16"
    return None


def _holds_positions(value: Value) -> bool:
    source = origin(value).node
    is_converted = source.op == "Cast" and source.attr("SrcT") in types.INDEX_TYPES
    return is_converted or source.op == "Range"


def _with_calls_inlined(context: PassContext, holders: Collection[Graph]) -> list[Graph]:
    """Functions take and give float32, so each call between two layers would cost two casts."""
    before = context.facts.calls
    uncalled = [graph for graph, callers in before.callers.items() if not callers]
    leading = set(holders)
    with context.editing():
        for graph in context.graphs:
            if leading.intersection(before.callees[graph]):
                leading.add(graph)
            if graph in leading and not calls.only_forwards(graph):
                inline_nested(context, topological_order(graph))
    in_use = context.facts.calls.below([*uncalled, *context.facts.calls.exposed])
    return [graph for graph in context.graphs if graph in in_use]


def _retype(nodes: list[Node], dtype: str) -> None:
    graph, low = nodes[0].graph, set(nodes)
    into = [
        (node, slot, dtype)
        for node in nodes
        for slot, value in enumerate(node.inputs)
        if value.dtype == "float32"
    ]
    out_of = [
        (reader, slot, "float32")
        for node in nodes
        for _, reader, slot in graph.data_edges(node)
        if reader not in low and reader.op not in SHAPE_QUERIES
    ]
    for node in nodes:
        if node.op == "BatchMatMulV3":  # It has no float16 kernel.
            graph.change_op(node, "BatchMatMulV2")
            node.drop_attrs("Ta", "Tb", "Tout")
        node.set_attr("T", dtype)
        for reader in node.graph.successors(node):
            if reader.op in SHAPE_QUERIES and reader.inputs[0].node is node:
                reader.set_attr("T", dtype)
    for const in {value.node: None for node in nodes for value in node.inputs}:
        is_private = const.name not in graph.pinned and low.issuperset(const.output().readers)
        if const.op == "Const" and const.output().dtype == "float32" and is_private:
            const.set_attr("value", const.attr("value").astype(types.numpy_dtype(dtype)))
            const.set_attr("dtype", dtype)
    cast_inputs([*into, *out_of])
    for node in nodes:
        if node.name in graph.pinned:
            keep_fetched_type(node, "float32")
