"""Cuts a rewritten piece and its original out of the graph, for verification to compare."""

import hashlib
from collections.abc import Iterable

from graphopt.analysis import op_kinds
from graphopt.analysis.effects import Effect
from graphopt.analysis.evaluate import attr_key, public_attrs
from graphopt.analysis.fact import Dim, Entry, factored
from graphopt.ir import Graph, Value, types
from graphopt.ir.traversal import post_order
from graphopt.rewriting.results import Region, RegionInput, Size
from graphopt.rewriting.rewriter import Rewriter

_MAX_REGIONS_PER_RULE = 48
_MAX_NODES = 400
_FEEDABLE = types.FLOATS | types.INDEX_TYPES | {"bool", "uint8", "int8", "int16"}


def site_kind(rw: Rewriter, rule_name: str) -> str:
    """Equal for sites with the same ops and shapes, whatever their names and weights."""
    matched = [(n.op, attr_key(n), *map(rw.shape, n.inputs)) for n in rw.matched if n.inputs]
    described = repr((rule_name, matched, [node.op for node in rw.added]))
    return hashlib.sha256(described.encode()).hexdigest()[:8]


class RegionRecorder:
    """Keeps one region for each kind of site, since a model repeats its layers."""

    def __init__(self) -> None:
        self._by_kind: dict[str, dict[str, Region | None]] = {}

    def record(self, rw: Rewriter, rule_name: str) -> Region | None:
        """Returns the region that stands for this site, if there is one."""
        regions, kind = self._by_kind.setdefault(rule_name, {}), site_kind(rw, rule_name)
        if kind not in regions and len(regions) < _MAX_REGIONS_PER_RULE:
            regions[kind] = region = _cut_out(rw, rule_name, kind)
            rw.context.report.regions += [region] if region else []
        return regions.get(kind)


def _cut_out(rw: Rewriter, rule_name: str, kind: str) -> Region | None:
    pairs = [
        (old, new)
        for node, outputs in rw.replacements.items()
        for old, new in zip(node.outputs, outputs, strict=False)
    ]
    staged = set(rw.added)

    def is_inside(value: Value) -> bool:
        node, fact = value.node, rw.fact(value)
        if node.op in op_kinds.STRUCTURAL or node.name in rw.graph.fed or value in rw.weights_read:
            return False
        if rw.context.facts.effects.of(node) is not Effect.NONE:
            return False
        if any(rw.context.program.referenced_functions(node)):
            return False
        # A random shape vector would be meaningless, so the way it is computed comes along.
        is_shape = value.dtype in types.INDEX_TYPES and fact.elements is not None
        return node in staged or node in rw.matched or (is_shape and fact.constant is None)

    ends = [value for pair in pairs for value in pair]
    values = post_order(ends, lambda value: value.node.inputs if is_inside(value) else ())
    if len(values) > _MAX_NODES or any(value.dtype not in _FEEDABLE for value in values):
        return None
    if not all(is_inside(old) for old, _ in pairs):
        return None
    graph = Graph()
    inputs: dict[str, RegionInput] = {}
    twins: dict[Value, Value] = {}
    symbols: dict[Dim, int] = {}
    for value in values:
        if not is_inside(value):
            fact, dtype = rw.fact(value), value.dtype or ""
            attrs = {"dtype": dtype, "shape": fact.shape}
            source = graph.add("Placeholder", f"input_{len(inputs)}", attrs=attrs)
            array, example = rw.weights_read.get(value), rw.context.example_shape(value)
            sizes, entries = (_products(each, symbols) for each in (fact.sizes, fact.entries))
            inputs[source.name] = RegionInput(
                dtype, fact.detached(), array, example, sizes, entries
            )
            twins[value] = source.output()
        elif value not in twins:
            twin = graph.add_twin(value.node, twins, f"{value.node.op}_{len(graph)}".lstrip("_"))
            twin.attrs, twin.device, twin.extra = public_attrs(twin), "", None
    before, after = ([twins[pair[side]] for pair in pairs] for side in (0, 1))
    return Region(rw.context.site(rw.root, rule_name), graph, inputs, before, after, kind)


def _products(entries: Iterable[Entry] | None, symbols: dict[Dim, int]) -> tuple[Size, ...]:
    """Sizes that the rule knew to be equal get one symbol, whichever input has them."""
    return tuple(
        Size(1, (0,))
        if found is None
        else Size(found[0], tuple(symbols.setdefault(d, len(symbols)) for d in found[1].elements()))
        for found in (factored([entry]) for entry in entries or ())
    )
