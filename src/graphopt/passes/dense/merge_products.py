"""Runs products that read the same input, such as Q, K and V, as one wider product."""

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.failures import demand_of
from graphopt.ir import Node, Value
from graphopt.passes.dense.layers import DenseLayer, layer_of
from graphopt.passes.dense.products import graphs_with_products, lower_products
from graphopt.rewriting import Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.place import Place, Try

_PLACE = Place("rewrite", [Try(0.03)], op_kinds.PRODUCTS, serves="any", does="merge dense layers")


@register_pass("merge-products", use="inference", place=_PLACE)
def merge_products(context: PassContext) -> None:
    """Run the dense layers that share an input as one MatMul, and split its result."""
    lower_products(context)
    apply_rules(context, [merge_siblings], graphs_with_products(context))


@rule(Op(["MatMul", "BiasAdd"], name="node"))
def merge_siblings(rw: Rewriter, node: Node) -> Value | None:
    first = layer_of(rw, node)
    if first is None:
        return None
    layers = [first, *_siblings(rw, first)]
    adds = [a for layer in layers if (a := layer.bias_add) and rw.is_weight(a.inputs[1])]
    ends = adds if len(adds) == len(layers) else [layer.product for layer in layers]
    if len(layers) == 1 or node is not ends[0]:
        return None
    is_gated = any(map(rw.context.ordering(rw.graph).is_gated, ends))
    rw.require(not is_gated, "a v1 conditional or loop decides which of the products run")
    rw.absorb(*(layer.product for layer in layers))
    rw.absorb(*{layer.x.node: None for layer in layers if layer.x != first.x}, shared=True)
    if any(layer.x != first.x for layer in layers):
        rw.absorb(first.x.node, shared=True)

    matrices = [layer.matrix(rw) for layer in layers]
    merged = rw.op("MatMul", first.x, rw.const(np.concatenate(matrices, axis=1)))
    if ends is adds:
        biases = [rw.fixed_weight(add.inputs[1]) for add in adds]
        merged = rw.op("BiasAdd", merged, rw.const(np.concatenate(biases)))
    widths = [matrix.shape[1] for matrix in matrices]
    parts = rw.node("SplitV", merged, rw.const(widths), rw.const(1), num_split=len(widths)).outputs
    for end, part in zip(ends[1:], parts[1:], strict=True):
        rw.replace(end, part)
    return parts[0]


def _siblings(rw: Rewriter, first: DenseLayer) -> list[DenseLayer]:
    copies, shape = [first.x], rw.shape(first.x)
    if first.x.node.op == "Reshape" and shape and shape[-1]:
        # In a raw export, each layer flattens the tokens for itself.
        source = first.x.node.inputs[0]
        twins = [r.output() for r, slot in rw.graph.uses(source) if r.op == "Reshape" and not slot]
        alike = [twin for twin in twins if (rw.shape(twin) or ())[1:] == shape[1:]]
        copies = [twin for twin in alike if _check_the_same(rw, twin.node, first.x.node)]
    products = [r for x in copies for r, slot in rw.graph.uses(x) if r.op == "MatMul" and not slot]
    layers = (layer_of(rw, product) for product in products if product is not first.product)
    return [layer for layer in layers if layer is not None]


def _check_the_same(rw: Rewriter, first: Node, second: Node) -> bool:
    if first.inputs == second.inputs or (rw.cannot_fail(first) and rw.cannot_fail(second)):
        return True
    demand = demand_of(rw.scope, first)
    return demand is not None and demand == demand_of(rw.scope, second)
