"""Moves a dense layer's bias, activation and residual next to its MatMul.

On tokens or pixels, Keras reshapes the product before it adds the bias. Grappler fuses nothing
across that Reshape.
"""

import math

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import same_size
from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import post_order, reachable
from graphopt.passes.dense.products import lower_products
from graphopt.rewriting import Any, Op, PassContext, Place, Rewriter, Try, register_pass, rule
from graphopt.rewriting.recognisers.polynomials import operands_near

_POINTWISE = op_kinds.UNARY | op_kinds.BINARY | {"BiasAdd", "Identity"}
_LONGEST_ACTIVATION = 10
_PLACE = Place(
    "rewrite",
    [Try(0.05, usual=True)],
    op_kinds.PRODUCTS,
    serves="export",
    doubt=0.002,
    does="flatten dense layers",
)


@register_pass("flatten-dense", place=_PLACE)
def flatten_dense(context: PassContext) -> None:
    """Run each dense layer as MatMul, BiasAdd and activation on a flat matrix, so that
    TensorFlow's fused kernels apply."""
    lower_products(context, [reshape_last, add_as_bias])


@rule(Op(_POINTWISE - {"Identity"}, name="end"))
def reshape_last(rw: Rewriter, end: Node) -> Value | None:
    if end.output().dtype not in types.FLOATS:
        return None
    near = operands_near(end, _LONGEST_ACTIVATION, _POINTWISE)
    for value in near:
        if layer := _layer_behind(rw, value.node):
            steps = _steps_between(value.node, end, {v.node for v in near})
            if steps and (flat := _on_rows(rw, value.node, steps)) is not None:
                rw.absorb(value.node, *steps)
                rw.absorb(*layer, shared=True)  # A timing of the region should see the fusion.
                return rw.op("Reshape", flat, value.node.inputs[1])
    return None


def _layer_behind(rw: Rewriter, node: Node) -> list[Node]:
    """The MatMul and the pointwise ops after it, when `node` reshapes their result."""
    if node.op != "Reshape":
        return []
    before = rw.shape(node.inputs[0])
    if not rw.shape(node.output()) or not before or len(before) != 2 or not before[1]:
        return []
    near = [value.node for value in operands_near(node, 2 * _LONGEST_ACTIVATION, _POINTWISE)]
    product = next((source for source in near if source.op == "MatMul"), None)
    steps = {source for source in near if source.op in _POINTWISE}
    return (
        list(reachable([product], lambda n: (s for s in rw.graph.successors(n) if s in steps)))
        if product
        else []
    )


def _steps_between(reshape: Node, end: Node, near: set[Node]) -> list[Node]:
    """In order. Empty unless everything computed from the Reshape flows into `end`."""

    def readers(node: Node) -> list[Node]:
        is_step = node is reshape or (node in near and node.op in _POINTWISE)
        return node.graph.successors(node) if is_step else []

    steps = post_order([reshape], readers)[-2::-1]
    is_closed = all(step is end or readers(step) for step in steps)
    is_plain = all(step.attr("data_format") != "NCHW" for step in steps)
    return steps if is_closed and is_plain else []


def _on_rows(rw: Rewriter, reshape: Node, steps: list[Node]) -> Value | None:
    flat = {reshape.output(): reshape.inputs[0]}
    for step in steps:
        if not any(value in flat for value in step.inputs):
            return None  # Only a control edge leads here.
        operands = []
        for value in step.inputs:
            operand = flat.get(value) or _flat_operand(rw, value, reshape)
            if operand is None:
                return None
            operands.append(operand)
        if step.op == "BiasAdd" and rw.shape(operands[1]) != (rw.static_dim(operands[0], 1),):
            return None
        flat[step.output()] = rw.like(step, operands).output()
    return flat[steps[-1].output()]


def _flat_operand(rw: Rewriter, value: Value, reshape: Node) -> Value | None:
    """A scalar, a bias or a residual, in a shape that meets the same elements as before."""
    own, full = rw.fact(value).sizes, rw.fact(reshape.output()).sizes or ()
    width = rw.static_dim(reshape.inputs[0], 1)
    if own is None or len(own) > len(full):
        return None
    if set(own) <= {1}:
        return rw.reshape(value, []) if own else value
    own = own[next(axis for axis, size in enumerate(own) if size != 1) :]
    skipped, met = full[: -len(own)], full[-len(own) :]
    if not all(map(same_size, own, met)):
        return None
    fixed = [size for size in own if isinstance(size, int)]
    if len(fixed) == len(own) and math.prod(fixed) == width:
        return value if rw.shape(value) == (width,) else rw.reshape(value, [width])
    if full[1:] == (width,):
        return None  # Already flat: two layers would hand the Reshape back and forth.
    # A single row would broadcast against the residual, and so pass a Reshape that refused it.
    is_residual = set(skipped) <= {1} and rw.cannot_fail(reshape)
    return rw.reshape(value, [-1, width]) if is_residual else None


@rule(Op(op_kinds.ADDS, Op("MatMul", name="product", shared=True), Any("bias")))
def add_as_bias(rw: Rewriter, product: Node, bias: Value) -> Value | None:
    shape, full = rw.shape(bias), rw.shape(product.output())
    if not full or not full[1] or shape not in (full[1:], (1, full[1])):
        return None
    # With one row, what looks like a bias may be another product.
    if bias.dtype not in types.FLOATS or (shape == full and bias.node.op != "Const"):
        return None
    vector = bias if shape == full[1:] else rw.reshape(bias, [full[1]])
    return rw.op("BiasAdd", product.output(), vector)
