"""A list that a loop appends to, and that is then joined, as a tensor that grows."""

from collections.abc import Callable

from graphopt.analysis.fact import merged_shape
from graphopt.analysis.loops import Loop
from graphopt.ir import Node, Value
from graphopt.ir.traversal import behind_identities
from graphopt.passes.lower_lists.families import Family
from graphopt.passes.lower_lists.item_shapes import first_item
from graphopt.rewriting import PassContext
from graphopt.rewriting.building import Builder

_WRITES = ("TensorListSetItem", "TensorListPushBack")
_JOINS = ("TensorListStack", "TensorListConcat", "TensorListConcatV2")


def appended_form(context: PassContext, family: Family) -> Callable[[Node, str], Value] | None:
    """What to write for each of its ops. None for a list that is used in another way."""
    source, *others = family.sources
    writes = [node for node in family.operations if node.op in _WRITES]
    joins = [node for node in family.operations if node.op in _JOINS]
    if not family.obstacle or others or len(writes) != 1 or len({n.op for n in joins}) != 1:
        return None
    if len(family.operations) != 2 + len(joins) or any(n.output(1).readers for n in joins):
        return None
    write, stacks = writes[0], joins[0].op == "TensorListStack"
    loop = _appending_loop(context, source, write)
    if loop is None or any(behind_identities(n.inputs[0]).node is not loop.node for n in joins):
        return None
    empty = context.facts.of(source.output()).handle
    # A stack has zeros for the places that were reserved and not written.
    if empty is None or (empty.length != 0 and (stacks or None not in (empty.shape or [None]))):
        return None
    shape = merged_shape(context.facts.of(write.inputs[-1]).shape, empty.shape)
    if shape is None:
        return None
    build, sizes = Builder(source), list[int | Value]()
    example = first_item(context, source, writes) if None in shape[not stacks :] else None
    for axis in range(not stacks, len(shape)):
        if (size := shape[axis]) is not None:
            sizes.append(size)
        elif example is not None:
            sizes.append(build.size_of(example, axis))
        else:
            return None

    def form(node: Node, dtype: str) -> Value:
        build = Builder(node)
        if node is source:
            return build.op("Fill", build.vector([0, *sizes]), build.const(0, dtype))
        if node is not write:
            return build.op("Identity", node.inputs[0], T=dtype)
        rows = build.op("ExpandDims", node.inputs[-1], 0) if stacks else node.inputs[-1]
        return build.op("ConcatV2", [node.inputs[0], rows], 0, T=dtype)

    return form


def _appending_loop(context: PassContext, source: Node, write: Node) -> Loop | None:
    """The loop whose step n writes item n."""
    sites = context.facts.calls.callers[write.graph]
    if len(sites) != 1 or source.op == "TensorListFromTensor":
        return None
    loop = Loop.at(context.facts.scope(sites[0].graph), sites[0])
    if loop is None or (index := loop.variable(behind_identities(write.inputs[0]))) is None:
        return None
    starts_there = behind_identities(loop.node.inputs[index]).node is source
    if write.graph is not loop.body or not starts_there or loop.next_value(index).node is not write:
        return None
    if write.op == "TensorListPushBack":
        return loop if source.op == "EmptyTensorList" else None
    step = loop.variable(behind_identities(write.inputs[1]))
    return (
        loop if step is not None and (loop.start(step), loop.counters.get(step)) == (0, 1) else None
    )
