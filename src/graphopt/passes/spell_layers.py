"""Spells common layers in the one way that converters and runtimes recognise and fuse."""

import math

from graphopt.analysis.subscripts import slice_subscripts
from graphopt.analysis.tails import why_tail_matters
from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import post_order
from graphopt.passes.dense.activations import drop_softmax_shift
from graphopt.passes.dense.products import as_matrix_product
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.place import Place
from graphopt.rewriting.recognisers.einsum import contraction_at
from graphopt.rewriting.recognisers.gelu import CUBIC, TANH_SCALE, gelu_at


@register_pass("spell-layers", place=Place("spell", again="respell"))
def spell_layers(context: PassContext) -> None:
    """Write GELU, attention's products and slices with new axes as converters expect them."""
    apply_rules(context, [spell_gelu, drop_softmax_shift, einsum_as_batched_product, plain_slice])


@rule(Op(["Mul", "RealDiv"], name="last"))
def spell_gelu(rw: Rewriter, last: Node) -> Value | None:
    gelu = gelu_at(rw.scope, last)
    if gelu is None or not gelu.is_standard or gelu.x.dtype != "float32":
        return None
    facts, x = rw.context.facts, gelu.x
    if gelu.gate.op == "Erfc" and why_tail_matters(facts, last.output(), is_activation=True):
        return None
    rw.absorb(*gelu.nodes, shared=True)
    if gelu.gate.op == "Tanh":
        cubic = rw.op("Mul", rw.const(CUBIC), rw.op("Pow", x, rw.const(3.0)))
        gate = rw.op("Tanh", rw.op("Mul", rw.const(TANH_SCALE), rw.op("AddV2", x, cubic)))
    else:
        gate = rw.op("Erf", rw.op("RealDiv", x, rw.const(math.sqrt(2))))
    result = rw.op("Mul", rw.op("Mul", rw.const(0.5), x), rw.op("AddV2", rw.const(1.0), gate))
    return None if _spelling(result.node, rw.added, x) == _spelling(last, gelu.nodes, x) else result


def _spelling(last: Node, nodes: list[Node], x: Value) -> list[tuple[str, list[str]]]:
    """Each op of the formula with those of its operands, in an order that the wiring decides."""
    inner = {node for node in nodes if node.op != "Const"}
    order = post_order([last], lambda node: (v.node for v in node.inputs if v.node in inner))
    return [(n.op, ["x" if v == x else v.node.op for v in n.inputs]) for n in order]


@rule(Op("Einsum", Any("a"), Any("b"), name="einsum"))
def einsum_as_batched_product(rw: Rewriter, einsum: Node, a: Value, b: Value) -> Value | None:
    """Attention's products: each operand has one axis of its own, and they sum over one."""
    labels = contraction_at(rw.scope, einsum)
    if labels is None or einsum.output().dtype not in types.FLOATS:
        return None
    is_simple = len(labels.rows) == len(labels.columns) == len(labels.summed) == 1
    return as_matrix_product(rw, a, b, labels) if is_simple else None


@rule(Op("StridedSlice", Any("x"), name="node"))
def plain_slice(rw: Rewriter, node: Node, x: Value) -> Value | None:
    """Converters manage new axes only on fixed shapes."""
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
            x = rw.op("ExpandDims", x, axis)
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
        extended = rw.op("ConcatV2", [vector, rw.const([extra], vector.dtype)], 0)
        bounds.append(rw.op("GatherV2", extended, rw.const(entries), 0))
    masks = {}
    for name in ("begin_mask", "end_mask", "shrink_axis_mask"):
        bits = node.attr(name) & ~(-1 << count) | (name != "shrink_axis_mask") << count
        masks[name] = sum((bits >> entry & 1) << axis for axis, entry in enumerate(entries))
    return rw.op("StridedSlice", x, *bounds, **masks)
