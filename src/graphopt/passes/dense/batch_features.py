"""Runs the like chains of small ops that a model has for each of its features as one chain.

A tower is all that computes one operand of a concatenation from a single source and from weights.
Like towers run together, on a new first axis.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.evaluate import attr_key
from graphopt.analysis.fact import same_size
from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import post_order
from graphopt.limits import MAX_FOLDED_BYTES
from graphopt.rewriting import Op, PassContext, Rewriter, apply_rules, cleanup, register_pass, rule
from graphopt.rewriting.place import Place, Try

_BATCHABLE = op_kinds.ELEMENTWISE | op_kinds.RESHAPES | op_kinds.GATHERS
_BATCHABLE |= {"Identity", "MatMul", "BiasAdd"}
_JOIN = Op(["ConcatV2", "Pack", "AddN"], name="join")
_FEWEST_TOWERS = 3
_MAX_OPS = 32
_MAX_RANK = 4
"""TensorFlow broadcasts over at most five axes, and stacking adds one."""
_MAX_ROW = 4096
"""The elements for each example, beyond which an op's work outweighs its dispatch."""
_PLACE = Place("merge", [Try(0.1)], serves="any", foreseen=False, does="batch the features")


class _Tower(NamedTuple):
    source: Value
    nodes: list[Node]
    """In order."""


@register_pass("batch-features", use="inference", place=_PLACE)
def batch_features(context: PassContext) -> None:
    """Run the lookups and small layers that each feature has in front of a concatenation as
    single ops. Run simplify first."""
    if apply_rules(context, [batch_towers, batch_variable_lookups]):
        with context.editing():
            cleanup.drop_unread(
                context, (n for g in context.graphs for n in g.find("ResourceGather"))
            )


@rule(_JOIN)
def batch_towers(rw: Rewriter, join: Node) -> Value | None:
    return _batched(rw, join, reads_variables=False)


@rule(_JOIN, checked=False)
def batch_variable_lookups(rw: Rewriter, join: Node) -> Value | None:
    """A region cannot hold a ResourceGather."""
    return _batched(rw, join, reads_variables=True)


def _batched(rw: Rewriter, join: Node, reads_variables: bool) -> Value | None:
    # The join must demand equal batches, as stacking the sources does.
    if join.op == "ConcatV2":
        axis, shape = rw.fact(join.inputs[-1]).integer, rw.shape(join.output())
        if axis is None or not shape or not axis % len(shape):
            return None
    alike: dict[Hashable, list[_Tower]] = defaultdict(list)
    for value in dict.fromkeys(join.inputs):
        tower = _tower_of(rw, value, join)
        if tower and reads_variables == any(node.op == "ResourceGather" for node in tower.nodes):
            alike[_plan_of(rw, tower)].append(tower)
    batched: dict[Value, Value] = {}
    for towers in (group for group in alike.values() if len(group) >= _FEWEST_TOWERS):
        # Tracing ties a read of a variable to the function's end, so it goes only afterwards.
        rw.absorb(*(node for tower in towers for node in tower.nodes), shared=reads_variables)
        ends = rw.node("Unpack", _stacked(rw, towers), num=len(towers)).outputs
        batched.update(zip((tower.nodes[-1].output() for tower in towers), ends, strict=True))
    return rw.like(join, [batched.get(v, v) for v in join.inputs]).output() if batched else None


def _tower_of(rw: Rewriter, end: Value, join: Node) -> _Tower | None:
    """The longest one."""
    found, members, edge = None, {join: None}, [end]
    while edge and len(members) <= _MAX_OPS:
        inner = (v.node for v in edge if members.keys() >= set(v.readers))
        node = next((node for node in inner if _is_batchable(rw, node, end)), None)
        if node is None:
            break
        members[node] = None
        edge = [v for v in dict.fromkeys([*edge, *_operands(rw, node)]) if v.node is not node]
        if len(edge) == 1:
            found = _Tower(edge[0], list(members)[1:])
    if found is None or (len(found.nodes) == 1 and found.nodes[0].op in op_kinds.RESHAPES):
        return None
    inside = set(found.nodes)
    order = post_order([end.node], lambda n: (v.node for v in n.inputs if v.node in inside))
    return _Tower(found.source, order)


def _operands(rw: Rewriter, node: Node) -> list[Value]:
    """The inputs that depend on the example."""
    if node.op in op_kinds.GATHERS:
        return node.inputs[1:2]
    inputs = node.inputs[:1] if node.op in op_kinds.RESHAPES else node.inputs
    return [value for value in inputs if not rw.is_weight(value)]


def _is_batchable(rw: Rewriter, node: Node, end: Value) -> bool:
    """Whether it treats each example alone, and all its sizes but the batch are fixed."""
    if node.op not in _BATCHABLE or node.name in rw.graph.pinned or rw.is_weight(node.output()):
        return False
    operands, batch = _operands(rw, node), (rw.fact(end).sizes or (None,))[0]
    for value in (node.output(), *operands):
        sizes, row = rw.fact(value).sizes, types.element_count((rw.shape(value) or ())[1:])
        if not sizes or not same_size(sizes[0], batch) or not 0 < (row or 0) <= _MAX_ROW:
            return False
        if len(sizes) > _MAX_RANK:
            return False
    if node.op in op_kinds.RESHAPES:
        return rw.cannot_fail(node)
    if node.op in op_kinds.GATHERS:
        return _reads_rows(rw, node)
    weights = [rw.shape(value) for value in node.inputs if value not in operands]
    if any(shape is None or None in shape for shape in weights):
        return False
    if node.op in ("MatMul", "BiasAdd"):
        is_plain = not node.attr("transpose_a") and node.attr("data_format") != "NCHW"
        return is_plain and operands == node.inputs[:1] and operands[0].dtype in types.FLOATS
    rank = rw.rank(node.output())
    per_row = all(len(shape or ()) < rank or (shape or (1,))[0] == 1 for shape in weights)
    return per_row and all(rw.rank(value) == rank for value in operands)


def _reads_rows(rw: Rewriter, gather: Node) -> bool:
    table, indices, *axis = gather.inputs
    if gather.attr("batch_dims") or any(rw.fact(value).integer != 0 for value in axis):
        return False
    key = rw.fact(table).variable if gather.op == "ResourceGather" else None
    is_fixed = rw.context.weights.is_fixed(key) if key else rw.is_weight(table)
    return is_fixed and indices.dtype in types.INDEX_TYPES


def _plan_of(rw: Rewriter, tower: _Tower) -> Hashable:
    """Equal for towers that differ only in their weights and in the length of their tables."""
    places = {tower.source: -1} | {node.output(): i for i, node in enumerate(tower.nodes)}

    def described(node: Node) -> Hashable:
        has_own_weights = node.op not in op_kinds.GATHERS | op_kinds.RESHAPES
        read = node.inputs if has_own_weights else _operands(rw, node)
        inputs = tuple(places.get(value, (value.dtype, rw.shape(value))) for value in read)
        return node.op, attr_key(node), inputs, rw.shape(node.output())

    return tower.source.dtype, rw.shape(tower.source), *map(described, tower.nodes)


def _stacked(rw: Rewriter, towers: Sequence[_Tower]) -> Value:
    first = towers[0]
    stacks = {first.source: rw.op("Pack", [tower.source for tower in towers])}
    for twins in zip(*(tower.nodes for tower in towers), strict=True):
        stacks[twins[0].output()] = _together(rw, twins, stacks)
    return stacks[first.nodes[-1].output()]


def _together(rw: Rewriter, twins: Sequence[Node], stacks: dict[Value, Value]) -> Value:
    node, shape = twins[0], rw.shape(twins[0].output()) or ()
    if node.op in op_kinds.RESHAPES:
        row = [size or 0 for size in shape[1:]]
        return rw.reshape(stacks[node.inputs[0]], [len(twins), -1, *row])
    if node.op in op_kinds.GATHERS:
        return _lookup(rw, twins, stacks[node.inputs[1]], rw.rank(node.inputs[1]))
    inputs = [
        stacks.get(value)
        or _weights(rw, [rw.fixed_weight(twin.inputs[slot]) for twin in twins], len(shape))
        for slot, value in enumerate(node.inputs)
    ]
    if node.op == "MatMul":
        return rw.op("BatchMatMulV2", *inputs, adj_y=node.attr("transpose_b"))
    return rw.op("AddV2", *inputs) if node.op == "BiasAdd" else rw.like(node, inputs).output()


def _weights(rw: Rewriter, arrays: Sequence[np.ndarray], rank: int) -> Value:
    """Stacked so that each meets its own tower, whose tensors have that rank."""
    padding = (1,) * (rank - arrays[0].ndim)
    return rw.const(np.stack(arrays).reshape(len(arrays), *padding, *arrays[0].shape))


def _lookup(rw: Rewriter, gathers: Sequence[Node], indices: Value, rank: int) -> Value:
    tables = [
        rw.variable(rw.fact(node.inputs[0]).variable or "")
        if node.op == "ResourceGather"
        else rw.fixed_weight(node.inputs[0])
        for node in gathers
    ]
    rw.require(sum(t.nbytes for t in tables) <= MAX_FOLDED_BYTES, "the tables are too large")
    lengths = np.array([len(table) for table in tables], indices.dtype)
    ends, starts = (
        _weights(rw, list(a), rank)
        for a in (lengths, lengths.cumsum(dtype=lengths.dtype) - lengths)
    )
    # An index outside its own table must still fail, and not read a neighbour's.
    fits = rw.op("LogicalAnd", rw.op("GreaterEqual", indices, 0), rw.op("Less", indices, ends))
    rows = rw.op("SelectV2", fits, rw.op("AddV2", indices, starts), -1)
    return rw.op("GatherV2", rw.const(np.concatenate(tables)), rows, 0)
