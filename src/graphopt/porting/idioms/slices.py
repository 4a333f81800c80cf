"""StridedSlice without new axes, which converters manage only on fixed shapes."""

from graphopt.analysis.subscripts import slice_subscripts
from graphopt.ir import Node, Value
from graphopt.rewriting import Any, Op, Rewriter, rule


@rule(Op("StridedSlice", Any("x"), name="node"))
def plain_slice(rw: Rewriter, node: Node, x: Value) -> Value | None:
    if not node.attr("new_axis_mask") and not node.attr("ellipsis_mask"):
        return None
    items = slice_subscripts(node, [rw.fact(value) for value in node.inputs])
    if items is None:
        return None
    old = [item for item in items if item.axis is not None]
    if not all(item.is_whole for item in old):
        x = _sliced(rw, node, x)
    for axis, item in enumerate(item for item in items if not item.drops_axis):
        if item.axis is None:
            x = rw.op("ExpandDims", x, rw.const(axis))
    return x


def _sliced(rw: Rewriter, node: Node, x: Value) -> Value:
    """The same slice with an entry for each of the input's axes, and no others."""
    count = rw.static_dim(node.inputs[1], 0)
    new, ellipsis = node.attr("new_axis_mask"), node.attr("ellipsis_mask")
    unnamed = rw.rank(x) - count + (new | ellipsis).bit_count()
    # Where each axis finds its bounds. Those of the ellipsis find an extra entry that takes all.
    entries = []
    for index in range(count):
        entries += [count] * unnamed if ellipsis >> index & 1 else [index] * (not new >> index & 1)
    bounds = []
    for vector, extra in zip(node.inputs[1:], (0, 0, 1), strict=True):
        extended = rw.op("ConcatV2", [vector, rw.const([extra], vector.dtype)], rw.const(0))
        bounds.append(rw.op("GatherV2", extended, rw.const(entries), rw.const(0)))
    masks = {}
    for name in ("begin_mask", "end_mask", "shrink_axis_mask"):
        bits = node.attr(name) & ~(-1 << count) | (name != "shrink_axis_mask") << count
        masks[name] = sum((bits >> entry & 1) << axis for axis, entry in enumerate(entries))
    return rw.op("StridedSlice", x, *bounds, **masks)
