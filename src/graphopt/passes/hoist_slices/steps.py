"""Turns the product of each step's own slice, `x[t] @ W`, into one product for all steps."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.failures import cannot_fail
from graphopt.analysis.subscripts import sole_cut
from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import behind_identities
from graphopt.passes.hoist_slices.invariants import Invariants
from graphopt.passes.hoist_slices.sites import LoopSite
from graphopt.rewriting import PassContext
from graphopt.rewriting.building import Builder, transposed
from graphopt.rewriting.cleanup import drop_unread

_ROW_BY_ROW = op_kinds.UNARY | op_kinds.BINARY | op_kinds.ops("BiasAdd Identity OnesLike")


class StepPick(NamedTuple):
    """`sequence[step]` along an axis. The sequence is in front of the loop, the step inside."""

    sequence: Value
    axis: int
    step: Value
    op: str


@dataclass(frozen=True)
class Stacked:
    """A value of the body for all steps at once, with the steps on the first axis."""

    pick: StepPick
    value: Value
    has_product: bool = False


def batch_products(context: PassContext, site: LoopSite, invariants: Invariants) -> int:
    """Returns the number of values that the loop now looks up instead of computing them."""
    stacker = _Stacker(context, site, invariants)
    for node in site.nodes:
        if node.outputs and node.output() not in invariants.twins:
            stacker.visit(node)
    stacked = stacker.stacked
    needed = [
        value
        for value, whole in stacked.items()
        if whole.has_product and any(r.output() not in stacked for r in value.readers)
    ]
    sources = [source.node for value in needed for source in value.node.inputs]
    for value in needed:
        context.applied(value.node, "multiply all steps at once")
        site.replace(value, stacker.look_up(value, stacker.with_bias(value)))
    drop_unread(context, [*sources, *(value.node for value in needed)])
    for node in (node for node in stacker.build.added if node in node.graph and not node.inputs):
        site.anchor(node)
    invariants.copies += stacker.build.added
    return len(needed)


class _Stacker:
    def __init__(self, context: PassContext, site: LoopSite, invariants: Invariants) -> None:
        self.stacked: dict[Value, Stacked] = {}
        self.build = Builder(site.near)
        self._context = context
        self._site = site
        self._twins = invariants.twins

    def visit(self, node: Node) -> None:
        if node.output().dtype not in types.FLOATS or calls.has_custom_gradient(node):
            return
        waits = set(node.control_inputs) - self._site.pivots
        if node.name in node.graph.fed or (waits and node.op != "Identity"):
            return
        if pick := self._pick(node):
            rank = len(self._shape(pick.sequence))
            order = [pick.axis, *(axis for axis in range(rank) if axis != pick.axis)]
            steps = transposed(self.build, pick.sequence, order)
            self.stacked[node.output()] = Stacked(pick, steps)
            return
        parts = [self.stacked[value] for value in node.inputs if value in self.stacked]
        if waits or len({part.pick for part in parts}) != 1:
            return
        if all(value in self.stacked or value in self._twins for value in node.inputs):
            if node.op in _ROW_BY_ROW and (whole := self._elementwise(node, parts)):
                has_product = any(part.has_product for part in parts)
                self.stacked[node.output()] = Stacked(parts[0].pick, whole, has_product)
            elif self._may_multiply(node) and (whole := self._product(node)):
                self.stacked[node.output()] = Stacked(parts[0].pick, whole, has_product=True)

    def with_bias(self, value: Value) -> Stacked:
        """In `(x[t] @ W + h @ U) + b`, the bias can join the part that is known in advance."""
        stacked, readers = self.stacked[value], value.readers
        later = (
            readers[0].output().readers if [r.op for r in readers] in (["Add"], ["AddV2"]) else []
        )
        if len(later) != 1 or later[0].op != "BiasAdd" or later[0].inputs[1] not in self._twins:
            return stacked
        add, bias_add = readers[0], later[0]
        is_plain = not any(
            n.name in n.graph.pinned or n.control_inputs or calls.has_custom_gradient(n)
            for n in (add, bias_add)
        )
        biased = self.build.like(bias_add, [stacked.value, self._twins[bias_add.inputs[1]]])
        if not is_plain or not cannot_fail(self._site.scope, biased):
            return stacked
        add.graph.redirect(bias_add.output(), add.output())
        drop_unread(self._context, [bias_add])
        return replace(stacked, value=biased.output())

    def look_up(self, value: Value, stacked: Stacked) -> Value:
        """The same kind of lookup as the original's, which fails for the same indices."""
        site, index = self._site, stacked.pick.step
        inside = Builder(value.node)
        if stacked.pick.op == "TensorListGetItem":
            item = [-1 if size is None else size for size in self._shape(stacked.value)[1:]]
            items = self.build.op("TensorListFromTensor", stacked.value, self.build.const(item))
            source = site.bring_in(items, value.node)
            result = inside.op(
                "TensorListGetItem", source, index, inside.const(item), element_dtype=value.dtype
            )
        elif stacked.pick.op == "GatherV2":
            source = site.bring_in(stacked.value, value.node)
            result = inside.op("GatherV2", source, index, 0)
        else:
            source, one = site.bring_in(stacked.value, value.node), inside.const([1], index.dtype)
            begin = inside.op("Pack", [index])
            end = inside.op("AddV2", begin, one)
            result = inside.op("StridedSlice", source, begin, end, one, shrink_axis_mask=1)
        for node in inside.added:
            if site.pivots and not node.inputs:
                node.graph.add_control(source.node, node)
        return result

    def _shape(self, value: Value) -> tuple[int | None, ...]:
        return self._site.scope.shape(value) or ()

    def _pick(self, node: Node) -> StepPick | None:
        if node.op not in ("TensorListGetItem", "GatherV2", "StridedSlice"):
            return None
        source, index = self._twins.get(node.inputs[0]), node.inputs[1]
        if source is None:
            return None
        axis: int | None = 0
        if node.op == "TensorListGetItem":
            maker = behind_identities(source).node
            source = maker.inputs[0] if maker.op == "TensorListFromTensor" else None
        elif node.op == "GatherV2":
            given = self._twins.get(node.inputs[2])
            axis = self._site.scope.of(given).integer if given else None
        else:
            axis, index = self._sliced_axis(node, source)
        rank = len(self._shape(source)) if source else 0
        if source is None or axis is None or rank < 3 or node.attr("batch_dims"):
            return None
        if not self._follows_counter(index):
            return None
        return StepPick(source, axis % rank, behind_identities(index), node.op)

    def _sliced_axis(self, node: Node, source: Value) -> tuple[int | None, Value]:
        """The axis and the index of `x[:, t]`."""
        begin, mask = behind_identities(node.inputs[1]), node.attr("shrink_axis_mask")
        facts = self._context.facts
        item = sole_cut(node, [facts.of(source), *map(facts.of, node.inputs[1:])])
        if item is None or not item.drops_axis or begin.node.op != "Pack" or mask & (mask - 1):
            return None, begin
        return item.axis, begin.node.inputs[mask.bit_length() - 1]

    def _follows_counter(self, index: Value) -> bool:
        """Whether the index is a counter, give or take a fixed scalar."""
        while (index := behind_identities(index)) not in self._site.counters:
            if index.node.op not in (*op_kinds.ADDS, "Sub", "Cast"):
                return False
            varying = [
                value
                for value in index.node.inputs
                if value not in self._twins or self._site.scope.shape(self._twins[value]) != ()
            ]
            if len(varying) != 1:
                return False
            index = varying[0]
        return True

    def _elementwise(self, node: Node, parts: list[Stacked]) -> Value | None:
        scope, inputs = self._site.scope, node.inputs
        ranks = {len(self._shape(part.value)) for part in parts}
        fixed = [scope.shape(self._twins[value]) for value in inputs if value not in self.stacked]
        if len(ranks) > 1 or any(shape is None or len(shape) >= min(ranks) for shape in fixed):
            return None
        if node.attr("data_format", "NHWC") != "NHWC":
            return None
        whole = self.build.like(
            node, [self.stacked[v].value if v in self.stacked else self._twins[v] for v in inputs]
        )
        return whole.output() if self._site.runs_once or cannot_fail(scope, whole) else None

    def _may_multiply(self, node: Node) -> bool:
        if node.op not in ("MatMul", "Conv2D", *op_kinds.BATCH_MATMULS):
            return False
        if node.inputs[1] in self.stacked or node.attr("transpose_a") or node.attr("adj_x"):
            return False
        site, length = self._site, self._shape(self.stacked[node.inputs[0]].value)[0]
        if site.may_stop_early:
            self._context.declined(node, "the loop may stop before it has read every step")
            return False
        if site.trips is not None and length is not None and 2 * site.trips < length:
            self._context.declined(node, f"the loop reads only {site.trips} of {length} steps")
            return False
        return True

    def _product(self, node: Node) -> Value | None:
        """The steps join the rows of a matrix, or the batch of a convolution."""
        build = self.build
        whole, weights = self.stacked[node.inputs[0]].value, self._twins[node.inputs[1]]
        shape, kernel = self._shape(whole), self._shape(weights)
        is_conv = node.op == "Conv2D"
        merged = 2 if is_conv else len(shape) - 1
        if not all(shape[merged:]) or len(kernel) != (4 if is_conv else 2):
            self._context.declined(node, "the width of a step's slice is not fixed")
            return None
        rows = build.reshape(whole, [-1, *(size or 0 for size in shape[merged:])])
        if is_conv:
            product = build.like(node, [rows, weights])
        else:
            is_flipped = bool(node.attr("transpose_b") or node.attr("adj_y"))
            product = build.node("MatMul", rows, weights, transpose_b=is_flipped)
        widths = self._shape(product.output())[1:]
        is_safe = self._site.runs_once or is_conv or cannot_fail(self._site.scope, product)
        is_alike = product.output().dtype == node.output().dtype
        if not widths or None in widths or not is_safe or not is_alike:
            self._context.declined(node, "the width of the product is not fixed")
            return None
        sizes = [
            build.size_of(whole, axis) if size is None else size
            for axis, size in enumerate((*shape[:merged], *widths))
        ]
        return build.reshape(product.output(), sizes)
