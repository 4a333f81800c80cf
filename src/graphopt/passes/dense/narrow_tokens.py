"""Computes only the token that is used.

A classifier reads the first token of its last layer, and a language model the last. The other
tokens still serve as keys and values, but need no query, no MLP and no logits.
"""

from functools import partial

from graphopt.analysis import op_kinds
from graphopt.analysis.fact import Dim
from graphopt.analysis.subscripts import Subscript, sole_cut
from graphopt.ir import Node, Value
from graphopt.ir.traversal import post_order
from graphopt.passes.dense.picks import (
    OperandPicks,
    Pick,
    elements_per_token,
    narrowed_target,
    operand_picks,
)
from graphopt.passes.dense.products import graphs_with_products
from graphopt.passes.simplify import reshapes
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.building import sliced
from graphopt.rewriting.guards import needed_only_in_part
from graphopt.rewriting.place import Place, Try

_FIRST = (slice(0, 1, 1), slice(None, 1, 1))
_LAST = slice(-1, None, 1)
_PLACE = Place(
    "merge",
    [Try(0.1, usual=True)],
    serves="export",
    after=["tied-embedding"],
    does="skip unread tokens",
)


@register_pass("narrow-tokens", place=_PLACE)
def narrow_tokens(context: PassContext) -> None:
    """Where only the first or the last token of a tensor is read, skip the work on the others."""
    graphs = [graph for graph in graphs_with_products(context) if graph.find("StridedSlice")]
    # In a raw export, Tensordot asks each intermediate tensor for its shape, and so needs it.
    apply_rules(context, reshapes.RULES, graphs)
    if apply_rules(context, [compute_one_token], graphs):
        apply_rules(context, reshapes.RULES, graphs)


@rule(Op("StridedSlice", Any("x"), name="node"))
def compute_one_token(rw: Rewriter, node: Node, x: Value) -> Value | None:
    axis, cut, drops_axis = sole_cut(node, list(map(rw.fact, node.inputs))) or Subscript(None)
    if axis is None or cut not in (*_FIRST, _LAST) or (rw.shape(x) or ())[axis] in (0, 1):
        return None
    narrowing = _Narrowing(rw, x, Pick(axis), is_last=cut == _LAST, is_index=drops_axis)
    if op_kinds.PRODUCTS.isdisjoint(step.op for step in narrowing.steps):
        return None
    rw.absorb(*narrowing.steps)
    token = narrowing.build(x, Pick(axis))
    return rw.op("Squeeze", token, squeeze_dims=[axis]) if drops_axis else token


class _Narrowing:
    def __init__(
        self, rw: Rewriter, end: Value, wanted: Pick, is_last: bool, is_index: bool
    ) -> None:
        self._rw = rw
        self._is_last = is_last
        self._is_index = is_index
        self._built: dict[tuple[Value, Pick], Value] = {}
        self.steps = needed_only_in_part([(end, wanted)], partial(operand_picks, rw))
        """The nodes that can compute just the token, readers first."""

    def build(self, end: Value, wanted: Pick) -> Value:
        for node, (pick, picks) in reversed(self.steps.items()):
            self._built[node.output(), pick] = self._narrowed(node, pick, picks)
        return self._part(end, wanted)

    def _narrowed(self, node: Node, pick: Pick, picks: OperandPicks) -> Value:
        rw = self._rw
        inputs = [self._part(v, picks[s]) if s in picks else v for s, v in enumerate(node.inputs)]
        if node.op in op_kinds.RESHAPES:
            return rw.reshape(inputs[0], narrowed_target(rw, node.output(), pick) or [])
        return rw.like(node, inputs).output()

    def _part(self, value: Value, pick: Pick) -> Value:
        for wanted in post_order([(value, pick)], self._reshaped_from, self._built):
            self._built[wanted] = self._cut_out(*wanted)
        return self._built[value, pick]

    def _reshaped_from(self, wanted: tuple[Value, Pick]) -> list[tuple[Value, Pick]]:
        """Merged tokens are cut out in front of the reshapes, and each of those is absorbed."""
        (node, _), pick = wanted
        if pick.merged is None or node.op not in op_kinds.RESHAPES:
            return []
        picks = operand_picks(self._rw, node, pick) or {}
        if picks:
            self._rw.absorb(node, shared=True)
        return [(node.inputs[slot], part) for slot, part in picks.items()]

    def _cut_out(self, value: Value, pick: Pick) -> Value:
        """From a tensor that is still computed whole."""
        rw, node = self._rw, value.node
        if pick.merged is None:
            return self._token_of(value, pick.axis)
        if node.op in op_kinds.RESHAPES and (picks := operand_picks(rw, node, pick)):
            return self._narrowed(node, pick, picks)
        tokens = pick.merged[0]
        stride, target = elements_per_token(rw, value, pick), narrowed_target(rw, value, pick)
        if tokens is None or stride is None or target is None:
            rw.decline(f"the tokens cannot be told apart in {value.name}")
        count = self._run_time_size(tokens) if isinstance(tokens, Dim) else tokens
        return rw.reshape(self._token_of(rw.reshape(value, [-1, count, stride]), 1), target)

    def _run_time_size(self, size: Dim) -> Value:
        origin = size.value.node
        is_there = origin in self._rw.graph and origin not in self.steps
        self._rw.require(is_there, "only the skipped work would tell the number of tokens")
        return self._rw.size_of(size.value, size.axis)

    def _token_of(self, value: Value, axis: int) -> Value:
        rw, start = self._rw, -1 if self._is_last else 0
        token = sliced(rw, value, axis, start, start + 1)
        if not self._is_index or (rw.shape(value) or ())[axis]:
            return token
        # An index refuses a tensor without tokens, and a range does not.
        token.node.set_attr("end_mask", token.node.attr("begin_mask"))
        token.node.set_attr("shrink_axis_mask", 1 << axis)
        return rw.op("ExpandDims", token, axis)
