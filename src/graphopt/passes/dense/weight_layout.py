"""Stores a dense layer's weights in the order that the kernel reads fastest."""

import math
from typing import Annotated, Literal

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.ir import Node, Value
from graphopt.passes.dense.layers import DenseLayer, layer_of
from graphopt.passes.dense.products import graphs_with_products, lower_products
from graphopt.rewriting import Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.place import Place, Try

_PLACE = Place(
    "layout",
    [
        Try(0.08, by_site=True),
        Try(0.03, "layout=transposed", by_site=True, how="in place", onednn_gain=0.07),
        # oneDNN packs a variable anew on every call, unless it is a transposed matrix.
        Try(
            0.005,
            "layout=transposed",
            needs=["conv-to-matmul:only_small=true"],
            how="in place",
            onednn_gain=0.23,
            ops=op_kinds.PRODUCTS | {"Conv2D"},
        ),
    ],
    op_kinds.PRODUCTS,
    foreseen=False,
    does="transpose weights",
)


@register_pass("weight-layout", use="inference", place=_PLACE)
def weight_layout(
    context: PassContext,
    *,
    layout: Annotated[
        Literal["left", "transposed"],
        "the transposed matrix is the left operand, or stays the right one",
    ] = "left",
    min_size: Annotated[int, "a matrix with fewer elements stays as it is"] = 65536,
) -> None:
    """Store each large matrix of weights transposed, which suits products with few rows."""

    @rule(Op(["MatMul", "BiasAdd"], name="node"))
    def change_layout(rw: Rewriter, node: Node) -> Value | None:
        layer = layer_of(rw, node)
        if layer is None or node is not layer.nodes[-1]:
            return None
        if layout == "transposed" and layer.product.attr("transpose_b"):
            return None
        size = math.prod(rw.static_shape(layer.product.inputs[1]))
        rw.require(size >= min_size, "the matrix is smaller than min_size")
        rw.absorb(layer.product)
        if layout == "transposed":
            result = rw.op("MatMul", layer.x, _by_output(rw, layer), transpose_b=True)
        else:
            columns = rw.op("MatMul", _by_output(rw, layer), layer.x, transpose_b=True)
            result = rw.transpose(columns, [1, 0])
        if layer.bias_add is None:
            return result
        return rw.like(layer.bias_add, [result, layer.bias_add.inputs[1]]).output()

    lower_products(context)
    apply_rules(context, [change_layout], graphs_with_products(context))


def _by_output(rw: Rewriter, layer: DenseLayer) -> Value:
    """The weights with a row for each output. A tied embedding is stored so already."""
    if layer.product.attr("transpose_b"):
        return layer.product.inputs[1]
    return rw.const(np.ascontiguousarray(layer.matrix(rw).T))
