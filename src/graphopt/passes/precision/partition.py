"""Decides which ops follow the products into the low type, so that the casts are fewest."""

from collections.abc import Callable, Collection, Hashable

import networkx as nx
import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.facts import Scope
from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import topological_order

MOVES = op_kinds.RESHAPES | op_kinds.ops(
    "Identity Transpose ConcatV2 Split SplitV Slice StridedSlice Pack Unpack Pad SpaceToBatchND "
    "BatchToSpaceND DepthToSpace SpaceToDepth ReverseV2 EnsureShape Relu Relu6 MaxPool"
)
"""Ops that only pick and place values, so that rounding before or after them is the same."""

SHAPE_QUERIES = op_kinds.ops("Shape Size Rank")

# Erfc is left out because its 16-bit CPU kernels take three times as long as the float32 one.
_ARITHMETIC = op_kinds.ops(
    "BiasAdd Add AddV2 Sub Mul RealDiv Neg Maximum Minimum LeakyRelu Elu Selu Tanh Sigmoid Erf"
)
_FUSED_WITH_PRODUCT = op_kinds.ops("BiasAdd Relu Relu6")
_WEIGHT_SOURCES = op_kinds.ops("Const ReadVariableOp VariableV2 Variable")
_FLOAT16_RANGE = (1e-4, 6e4)
_CAST_COST = 1000
_LOW, _FULL = "low", "full"


def low_nodes(
    scope: Scope, products: Collection[Node], may_change: Callable[[Node], bool], dtype: str
) -> set[Node]:
    """The products, and the ops around them that a minimum cut puts on their side."""
    free = _candidates(scope, products, may_change, dtype)
    network = nx.DiGraph()
    network.add_nodes_from([_LOW, _FULL])

    def side(node: Node) -> Hashable:
        return _LOW if node in products else node if node in free else _FULL

    values = {v: None for node in (*products, *free) for v in (*node.inputs, *node.outputs)}
    for value in values:
        if value.dtype == "float32" and not _is_free_to_cast(scope, value):
            ends = [value.node, *(n for n in value.readers if n.op not in SHAPE_QUERIES)]
            _add_cast(network, value, list(dict.fromkeys(map(side, ends))))
    for node in free:
        if node.op in _FUSED_WITH_PRODUCT:
            network.add_edge(_LOW, node, capacity=1)
    # networkx leaves the sink's side as small as it can, so in reverse a tie goes to float32.
    _, (_, low) = nx.minimum_cut(
        network.reverse(), _FULL, _LOW, flow_func=nx.flow.boykov_kolmogorov
    )
    return {*products, *(node for node in free if node in low)}


def _add_cast(network: nx.DiGraph, value: Value, sides: list[Hashable]) -> None:
    """One cast serves all the readers, so the value costs the same however they are split."""
    if len(sides) > 1 and not (_LOW in sides and _FULL in sides):
        network.add_edge((value, "in"), (value, "out"), capacity=_CAST_COST)
        for side in sides:
            network.add_edge(side, (value, "in"))
            network.add_edge((value, "out"), side)


def _candidates(
    scope: Scope, products: Collection[Node], may_change: Callable[[Node], bool], dtype: str
) -> dict[Node, None]:
    """Arithmetic qualifies only on what the products made, and on plain weights.

    That keeps out every normalisation, mask and residual stream that is spelled as arithmetic,
    since one of its operands comes from a reduction or from the inputs.
    """
    rounded = set(products)
    free: dict[Node, None] = {}
    for node in topological_order(scope.graph):
        if node.op not in MOVES and node.op not in _ARITHMETIC:
            continue
        if node.attr("T") != "float32" or not may_change(node):
            continue
        operands = [value for value in node.inputs if value.dtype == "float32"]
        others = [value for value in operands if value.node not in rounded]
        if len(others) < len(operands) and all(_is_weight(scope, v, dtype) for v in others):
            if not _may_overflow(node, others):
                rounded.add(node)
                free[node] = None
        elif node.op in MOVES:
            free[node] = None
    return free


def _may_overflow(node: Node, weights: list[Value]) -> bool:
    """A square is the start of a norm, and a computed divisor may round to zero."""
    if node.op == "RealDiv":
        return node.inputs[1] not in weights
    return node.op == "Mul" and node.inputs[0] == node.inputs[1]


def origin(value: Value) -> Value:
    """The value before any reshaping and slicing."""
    while value.node.op in MOVES and value.node.op not in ("ConcatV2", "Pack"):
        value = value.node.inputs[1 if value.node.op == "Split" else 0]
    return value


def _is_weight(scope: Scope, value: Value, dtype: str) -> bool:
    known = scope.of(value).constant
    if known is not None:
        largest = np.abs(known.array).max(initial=0)
        return (
            dtype != "float16"
            or not largest
            or bool(_FLOAT16_RANGE[0] < largest < _FLOAT16_RANGE[1])
        )
    return origin(value).node.op in _WEIGHT_SOURCES


def _is_free_to_cast(scope: Scope, value: Value) -> bool:
    """A constant is converted once, and a bias is small beside the tensor that it is added to."""
    fact = scope.of(value)
    if fact.constant is not None:
        return True
    is_vector = types.element_count(fact.shape) in (1, *(fact.shape or ()))
    return is_vector and origin(value).node.op in _WEIGHT_SOURCES
