"""Where a caller's NaN or infinity can reach an op that XLA and TensorFlow treat differently.

A product spreads such a value over a whole row, after which no answer means anything. So the
trail ends there.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from enum import IntFlag
from functools import reduce
from operator import or_

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.facts import Facts
from graphopt.ir import Graph, Node, Value, types
from graphopt.ir.node import RESULT
from graphopt.tfapi.registries import xla_keeps_nan


class Trail(IntFlag):
    NONE = 0
    INPUT = 1
    """An input reaches it without passing a product."""
    MISSING = 2
    """It may hold a NaN or an infinity on that account."""
    PRODUCT = 4


_PRODUCTS = re.compile("MatMul|Einsum|^(Xla)?Conv|^DepthwiseConv|^XlaDot|LSTM|GRU|RNN")
_IGNORES_VALUES = op_kinds.SHAPE_ONLY | {"TensorListLength"}
_LOOKUPS = op_kinds.GATHERS | {"GatherNd", "ResourceGatherNd"}
# For each op that makes a NaN or an infinity of ordinary numbers, the input that decides it.
_PARTIAL = {
    **dict.fromkeys(op_kinds.ops("Div FloorDiv FloorMod Mod RealDiv Xdivy Xlogy"), 1),
    **dict.fromkeys(op_kinds.ops("Acos Asin Atanh Exp Inv Log Log1p Pow Reciprocal Rsqrt Sqrt"), 0),
}
_ORDERS_VALUES = re.compile(
    "^(Max|Min|ArgMax|ArgMin|Bucketize|LowerBound|UpperBound|CumulativeLogsumexp|LRN)$|TopK|^MaxPool|"
    "(Segment|Scatter)(Max|Min)|^RGBToHSV|^Adjust(Hue|Saturation)|^ExtractImagePatches"
)
_BOUNDS = op_kinds.ops("Maximum Minimum ClipByValue Relu6")


class MissingValues:
    """For a caller of the `roots`. A shared function stands for all its calls."""

    def __init__(self, facts: Facts, roots: Iterable[Graph]) -> None:
        self._facts = facts
        self._origins: dict[Value, Trail] = defaultdict(lambda: Trail.NONE)
        roots = list(roots)
        self._graphs = facts.calls.below(roots)
        self._pending = deque(node for graph in self._graphs for node in graph)
        for root in roots:
            captured = facts.variables.bound_objects(root) if root.is_function else {}
            for node in root.arguments or [root[name] for name in root.fed if name in root]:
                if node not in captured:
                    for value in node.outputs:
                        self._add(value, Trail.INPUT | Trail.MISSING)
        while self._pending:
            for value, origin in self._passed_on(self._pending.popleft()):
                self._add(value, origin)

    def reaches(self, value: Value) -> bool:
        return Trail.MISSING in self._origins[value]

    def is_raw(self, value: Value) -> bool:
        """Whether it comes from the inputs, and no product has a part in it."""
        return self._origins[value] & (Trail.INPUT | Trail.PRODUCT) == Trail.INPUT

    def changes(self, node: Node) -> bool:
        """Whether XLA could give another answer for the node."""
        origins = [self._origins[value] for value in node.inputs]
        if not any(Trail.MISSING in origin for origin in origins):
            return False
        if node.op in _BOUNDS:
            return sum(not self._is_number(v) for v in node.inputs) > 1 or not xla_keeps_nan()
        if node.op == "Cast":
            return "int" in node.attr("DstT")
        if node.op == "Softmax":
            # Only oneDNN's kernel differs. Attention scores under a float mask are not data.
            return Trail.PRODUCT not in origins[0]
        return bool(_ORDERS_VALUES.search(node.op))

    def _is_number(self, value: Value) -> bool:
        node = value.node
        is_plain = node.op == "Const" and not node.control_inputs
        return is_plain and types.element_count(self._facts.of(value).shape) == 1

    def _add(self, value: Value, origin: Trail) -> None:
        if value.dtype not in (*types.FLOATS, "variant", None):
            origin &= Trail.NONE if value.dtype == "resource" else ~Trail.MISSING
        if origin & ~self._origins[value]:
            self._origins[value] |= origin
            self._pending += value.readers

    def _passed_on(self, node: Node) -> Iterator[tuple[Value, Trail]]:
        program, known = self._facts.program, self._origins
        if node.op == RESULT or calls.bodies(program, node):
            for slot, value in enumerate(node.inputs):
                later = self._facts.calls.crossings.get((node, slot), ())
                yield from ((v, known[value]) for v in later if v.node.graph in self._graphs)
        elif node.op == "IdentityN":
            yield from zip(node.outputs, map(known.__getitem__, node.inputs), strict=True)
        elif node.inputs and node.op not in _IGNORES_VALUES:
            origin = self._computed(node)
            ports = {port for port, _, _ in node.graph.data_edges(node)}
            yield from ((node.output(port), origin) for port in ports)

    def _computed(self, node: Node) -> Trail:
        if _PRODUCTS.search(node.op):
            return Trail.PRODUCT
        inputs = node.inputs[:1] if node.op in _LOOKUPS else node.inputs
        origins = [self._origins[value] for value in inputs]
        origin = reduce(or_, origins)
        if Trail.INPUT not in origin:
            return origin
        if node.op in ("Mul", "RealDiv") and Trail.PRODUCT in origins:
            factor = inputs[1 - origins.index(Trail.PRODUCT)]
            if self._facts.of(factor).shape == ():
                return Trail.PRODUCT  # A temperature spoils all logits, as the product would.
        is_partial = node.op in _PARTIAL and origins[_PARTIAL[node.op]] == Trail.INPUT
        is_parsed = any(value.dtype == "string" for value in inputs)
        return origin | Trail.MISSING if is_partial or is_parsed else origin
