"""Folds the affine steps that precede products into their kernels.

A scale passes through zero padding, and a positive one through ReLU. A shift passes through
neither, so there it stays behind: `a * x + b` is `a * (x + b / a)`.
"""

from collections.abc import Sequence

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import behind_identities, sole_reader
from graphopt.passes.fold_affine import cancellation, products, steps
from graphopt.passes.fold_affine.products import Product, add_bias, product_of
from graphopt.passes.fold_affine.steps import AffineStep, finite_const, step_of
from graphopt.rewriting import Op, Rewriter, rule
from graphopt.rewriting.patterns import Rule

_RECTIFIERS = op_kinds.ops("Relu LeakyRelu")
_CARRIERS = op_kinds.COPIES | op_kinds.RESHAPES | _RECTIFIERS | {"Pad"}
# Below this, the scaled kernel may underflow while the shift that it multiplies still matters.
_MIN_SCALE = 1e-12


def rule_for(max_bytes: int) -> Rule:
    @rule(Op(products.OPS, name="root"))
    def fold_into_next_product(rw: Rewriter, root: Node) -> Value | None:
        last = behind_identities(root.inputs[0], _CARRIERS).node
        chain, factors = _chain_ending_at(rw, last)
        scales = any(step.scales for step in chain)
        if not chain or (chain[0].source.node.op in products.OPS and not scales):
            return None  # A product's own bias costs nothing where it is.
        found = _readers(rw, last)
        if found is None:
            return None
        carriers, targets = found
        shift_stays = any(node.op in _RECTIFIERS | {"Pad"} for node in carriers) or any(
            target.reads_padding for target in targets
        )
        size = max(step.size for step in chain)
        widths = [_width(rw, target) for target in targets]
        widths += [rw.static_dim(node.output(), -1) for node in carriers if node.op == "Pad"]
        if any(width % size for width in widths):
            return None
        scale, shift = steps.composed(rw, chain, size)
        if shift_stays and not scales:
            return None
        if start := _centring_steps(rw, chain, shift, targets, max_bytes):
            rw.require(start < len(chain), cancellation.REASON)
            chain, factors = chain[start:], []
            scale, shift = steps.composed(rw, chain, size)
        if any(node.op in _RECTIFIERS for node in carriers):
            rw.require((scale > 0).all(), "a scale that is not positive cannot pass the ReLU")
        rw.absorb(*carriers, *(step.node for step in chain), *factors)
        x = _source(rw, chain, factors)
        if shift_stays and shift.any():
            x, shift = _shifted(rw, x, scale, shift), np.zeros(size)
        twins = {last: x}
        for node in carriers:
            source, *rest = node.inputs
            is_copy = node.op in op_kinds.COPIES
            x = twins[source.node]
            twins[node] = x if is_copy else rw.like(node, [x, *rest]).output()
        for target in targets:
            x = twins[target.node.inputs[0].node]
            rw.replace(target.node, _folded(rw, target, x, scale, shift, max_bytes))
        return rw.replacements[root][0]

    return fold_into_next_product


def _centring_steps(
    rw: Rewriter,
    chain: Sequence[AffineStep],
    shift: np.ndarray,
    targets: list[Product],
    max_bytes: int,
) -> int:
    """How many of the first steps have to stay as they are, because folding them would cancel."""
    count = max((index + 1 for index, step in enumerate(chain) if step.shifts), default=0)
    if not count:
        return 0
    if cancellation.has_large_shift(rw, chain[:count], shift.size) or any(
        cancellation.has_large_response(
            target, target.array(rw, max_bytes), np.resize(shift, _width(rw, target)), chain[0]
        )
        for target in targets
    ):
        return count
    # Where only the scales after it show how large the shift is, a later run must see them too.
    return len(chain) if cancellation.has_large_shift(rw, chain, shift.size) else 0


def _chain_ending_at(rw: Rewriter, last: Node) -> tuple[list[AffineStep], list[Node]]:
    """The steps in order, and the Mul of Keras' layer norm if the first step is inside that."""
    chain: list[AffineStep] = []
    node = last
    while node is last or sole_reader(node) is chain[0].node:
        step = step_of(rw, node)
        if step is None:
            inner = _scaled_factor(rw, node)
            return ([inner, *chain], [node]) if inner else (chain, [])
        if step.axis not in (None, -1):
            break
        chain.insert(0, step)
        node = step.source.node
    return chain, []


def _scaled_factor(rw: Rewriter, node: Node) -> AffineStep | None:
    """The product with gamma in `centred * (inverse_deviation * gamma)`."""
    if node.op != "Mul":
        return None
    for factor, other in (node.inputs, node.inputs[::-1]):
        if factor.node.op != "Mul" or sole_reader(factor.node) is not node:
            continue
        for slot, gamma in enumerate(factor.node.inputs[::-1]):
            shape, whole = rw.shape(gamma), rw.shape(other)
            is_channel_vector = shape and whole and shape[0] and shape == whole[-1:]
            if shape and is_channel_vector and rw.is_weight(gamma):
                return AffineStep(factor.node, slot, -1, shape[0] or 1)
    return None


def _source(rw: Rewriter, chain: Sequence[AffineStep], factors: Sequence[Node]) -> Value:
    if not factors:
        return chain[0].source
    (other,) = (value for value in factors[0].inputs if value.node is not chain[0].node)
    return rw.op("Mul", other, chain[0].source)


def _readers(rw: Rewriter, last: Node) -> tuple[list[Node], list[Product]] | None:
    """What lies between `last` and the products. None if anything else needs its value."""
    carriers: list[Node] = []
    targets: list[Product] = []
    pending = [last]
    while pending:
        node = pending.pop()
        if node.name in rw.graph.pinned:
            return None
        for port, reader, slot in rw.graph.data_edges(node):
            product = product_of(rw, reader)
            if port or slot:
                return None
            if reader.op in _CARRIERS and not _pads_channels(rw, reader):
                carriers.append(reader)
                pending.append(reader)
            elif product and product.in_axis is not None and rw.is_weight(product.kernel):
                targets.append(product)
            else:
                return None
    return carriers, targets


def _pads_channels(rw: Rewriter, node: Node) -> bool:
    if node.op != "Pad":
        return False
    pads = rw.constant(node.inputs[1])
    return pads is None or not pads.size or bool(pads[-1].any())


def _width(rw: Rewriter, product: Product) -> int:
    """The channels of the product's input, which are more than the kernel's if it is grouped."""
    per_group = product.shape[product.in_axis or 0]
    if product.node.op not in op_kinds.FULL_CONVOLUTIONS:
        return per_group
    return rw.static_dim(product.node.inputs[0], -1)


def _shifted(rw: Rewriter, x: Value, scale: np.ndarray, shift: np.ndarray) -> Value:
    has_range = x.dtype in types.PRECISE_FLOATS and np.abs(scale).min() >= _MIN_SCALE
    rw.require(has_range, "the shift cannot pass, and the scale is too small to divide it by")
    if shift.size > 1 and rw.rank(x) > 1:
        return add_bias(rw, x, finite_const(rw, shift / scale, x))
    return rw.op("AddV2", x, finite_const(rw, (shift / scale).squeeze(), x))


def _folded(
    rw: Rewriter, product: Product, x: Value, scale: np.ndarray, shift: np.ndarray, max_bytes: int
) -> Value:
    width, kernel = _width(rw, product), product.array(rw, max_bytes)
    scaled = product.kernel
    if (scale != 1).any():
        scaled = finite_const(rw, kernel * product.over_inputs(np.resize(scale, width)), x)
    value = rw.like(product.node, [x, scaled]).output()
    if not shift.any():
        return value
    bias = product.response(kernel, np.resize(shift, width))
    return add_bias(rw, value, finite_const(rw, bias, x))
