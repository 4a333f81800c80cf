"""Folds the affine steps that follow a product into its kernel and its bias."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import Entry
from graphopt.analysis.op_kinds import COPIES
from graphopt.ir import Node, Value
from graphopt.ir.traversal import sole_reader
from graphopt.passes.fold_affine import cancellation, steps
from graphopt.passes.fold_affine.products import OPS as PRODUCTS
from graphopt.passes.fold_affine.products import Product, add_bias, fuses_wrongly, product_of
from graphopt.passes.fold_affine.steps import AffineStep, finite_const, step_of
from graphopt.rewriting import Op, Rewriter, rule
from graphopt.rewriting.patterns import Rule

_MOVES = op_kinds.RESHAPES | op_kinds.ops("Transpose BatchToSpaceND")

Stride: TypeAlias = tuple[int, Counter[Entry]]
"""The elements between one channel and the next, as fixed and dynamic factors.

Unlike an axis number, it stays the same across a reshape.
"""


def rule_for(max_bytes: int) -> Rule:
    @rule(Op(steps.OPS | op_kinds.FUSED_ACTIVATIONS, name="last"))
    def fold_into_previous_product(rw: Rewriter, last: Node) -> Value | None:
        product = _product_before(rw, last)
        chain = _chain_after(rw, product) if product else []
        if product is None or not chain or _node_of(chain[-1]) is not last:
            return None
        bias_op = "AddV2" if fuses_wrongly(rw, product.node.output()) else "BiasAdd"
        if len(chain) == 1 and last.op == bias_op:
            return None
        rw.absorb(product.node, *map(_node_of, chain[:-1]))
        return _folded(rw, product, chain, max_bytes)

    return fold_into_previous_product


def _node_of(link: AffineStep | Node) -> Node:
    return link.node if isinstance(link, AffineStep) else link


def _product_before(rw: Rewriter, last: Node) -> Product | None:
    node = last
    while node.op not in PRODUCTS:
        if node.op in COPIES | _MOVES or (node is last and node.op in op_kinds.FUSED_ACTIVATIONS):
            source = node.inputs[0].node
        elif (step := step_of(rw, node)) is not None:
            source = step.source.node
        else:
            return None
        if sole_reader(source) is not node:
            return None
        node = source
    return product_of(rw, node)


def _chain_after(rw: Rewriter, product: Product) -> list[AffineStep | Node]:
    """Up to the last step that folds, or to an activation that a reshape keeps from fusing."""
    chain: list[AffineStep | Node] = []
    node, length = product.node, 0
    stride = _stride(rw, node.output(), -1 if product.channels_last else 1)
    has_fixed_kernel = rw.is_weight(product.kernel)
    while (reader := sole_reader(node)) is not None:
        step = step_of(rw, reader)
        if step is not None:
            fits = step.axis is None or (
                stride is not None
                and stride == _stride(rw, step.source, step.axis)
                and product.channels % step.size == 0
            )
            if not fits or (step.scales and not has_fixed_kernel):
                break
            chain.append(step)
            length = len(chain)
        elif reader.op in COPIES | _MOVES and reader.inputs[0].node is node:
            chain.append(reader)
            stride = _stride_after(rw, reader, stride, product.channels)
        else:
            is_apart = any(isinstance(link, Node) and link.op in _MOVES for link in chain)
            if reader.op in op_kinds.FUSED_ACTIVATIONS and length and is_apart:
                return [*chain, reader]
            break
        node = reader
    return chain[:length]


def _stride(rw: Rewriter, value: Value, axis: int) -> Stride | None:
    sizes = rw.fact(value).sizes
    if axis == -1:
        return 1, Counter()
    if sizes is None or None in sizes:
        return None
    inner = sizes[axis + 1 :]
    fixed = math.prod(size for size in inner if isinstance(size, int))
    return fixed, Counter(size for size in inner if not isinstance(size, int))


def _stride_after(rw: Rewriter, node: Node, stride: Stride | None, channels: int) -> Stride | None:
    if stride is None or node.op in COPIES | op_kinds.RESHAPES:
        return stride
    x, shape = node.inputs[0], rw.shape(node.inputs[0]) or ()
    axes = [a for a, size in enumerate(shape) if size == channels and _stride(rw, x, a) == stride]
    operand = rw.constant(node.inputs[1])
    if not axes or operand is None:
        return None
    if node.op == "BatchToSpaceND":
        return stride if axes[0] > operand.size else None
    order = [axis % len(shape) for axis in operand.tolist()]
    return _stride(rw, node.output(), order.index(axes[0]))


def _folded(
    rw: Rewriter, product: Product, chain: Sequence[AffineStep | Node], max_bytes: int
) -> Value:
    affine = [link for link in chain if isinstance(link, AffineStep)]
    others = [link for link in chain if isinstance(link, Node) and link.op not in COPIES]
    scale, shift = steps.composed(rw, affine, product.channels)
    cancels = len(affine) > 1 or affine[0].scales
    cancels = cancels and cancellation.has_large_shift(rw, affine, product.channels)
    rw.require(not cancels, cancellation.REASON)
    inputs = product.node.inputs
    if any(step.scales for step in affine):
        kernel = product.array(rw, max_bytes) * product.over_outputs(scale)
        inputs[1] = finite_const(rw, kernel, product.kernel)
    value = rw.like(product.node, inputs).output()
    if any(step.shifts for step in affine):
        value = add_bias(rw, value, finite_const(rw, shift, value), product.channels_last)
    for node in sorted(others, key=lambda node: node.op in _MOVES):
        value = rw.like(node, [value, *node.inputs[1:]]).output()
    return value
