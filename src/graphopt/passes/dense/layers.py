"""A MatMul with fixed weights, together with its bias."""

from typing import NamedTuple

import numpy as np

from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import sole_reader
from graphopt.rewriting import Rewriter


class DenseLayer(NamedTuple):
    product: Node
    bias_add: Node | None

    @property
    def nodes(self) -> list[Node]:
        return [self.product] if self.bias_add is None else [self.product, self.bias_add]

    @property
    def x(self) -> Value:
        return self.product.inputs[0]

    def matrix(self, rw: Rewriter) -> np.ndarray:
        """With a row for each input and a column for each output."""
        array = rw.fixed_weight(self.product.inputs[1])
        return array.T if self.product.attr("transpose_b") else array


def layer_of(rw: Rewriter, node: Node) -> DenseLayer | None:
    """The layer whose MatMul or BiasAdd `node` is."""
    product = node.inputs[0].node if node.op == "BiasAdd" else node
    if product.op != "MatMul" or product.attr("transpose_a"):
        return None
    x, weights = product.inputs
    if x.dtype not in types.FLOATS or not rw.is_weight(weights) or rw.is_weight(x):
        return None
    reader = sole_reader(product)
    return DenseLayer(product, reader if reader and reader.op == "BiasAdd" else None)
