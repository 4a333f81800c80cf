"""What differs between two models."""

import dataclasses
import filecmp
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import networkx as nx
import numpy as np

from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.variables import Variables
from graphopt.display import Displayed, printable
from graphopt.formats.model import Model
from graphopt.grouping import grouped
from graphopt.ir import Node, Program, Signature, types
from graphopt.ir.weights import OBJECT_GRAPH_KEY
from graphopt.structure.condensing import condensed, writes_of
from graphopt.structure.copying import PSEUDO_OPS, Origin, origin_of, plain_copy
from graphopt.structure.describing import digest, tensor_value
from graphopt.structure.fingerprints import loaded_values, saved_functions
from graphopt.structure.matching import LOADED, VALUE, NodeChange, node_changes

LOADING = "(loading)"
_CHUNK = 1 << 20


@dataclass(frozen=True)
class SignatureChange:
    signature: str
    part: str
    """Such as `input x`. Empty where only one model has the signature."""
    before: str | None
    """A dtype and a shape, or None where it is absent."""
    after: str | None


@dataclass(frozen=True)
class OpChange:
    op: str
    before: int
    after: int


@dataclass(frozen=True)
class WeightChange:
    """A variable, or a constant that has another value."""

    name: str
    before: str | None
    """A dtype and a shape, or None where it is absent."""
    after: str | None
    max_difference: float | None = None
    """Between numbers of the same shape."""


@dataclass(frozen=True)
class LayerChange:
    layer: str
    """Empty for the ops outside any layer."""
    nodes: list[NodeChange]


@dataclass(frozen=True)
class Diff(Displayed):
    """It lists only what differs."""

    signature: str
    """The first model's signature that `ops` and `layers` are about."""
    signatures: list[SignatureChange]
    ops: list[OpChange]
    weights: list[WeightChange]
    layers: list[LayerChange]
    other_graphs: list[str]
    """The other signatures that differ, `(loading)`, and saved functions, such as `__call__()`."""
    assets: list[str]

    @property
    def same(self) -> bool:
        lists = (self.signatures, self.weights, self.layers, self.other_graphs, self.assets)
        return not any(lists)


class _Pairing(NamedTuple):
    """Of one signature's nodes in the two models."""

    graphs: list[nx.MultiDiGraph]
    changes: list[NodeChange]
    partners: dict[str, str]


def compare(models: Sequence[Model], name: str | None) -> Diff:
    programs = [model.program for model in models]
    chosen = [select_signature(program, name) for program in programs]
    digests = [_digests(program) for program in programs]
    loaded: list[dict[Origin, str]] = [{}, {}]
    # A bare graph is compared whole, with what fills its tables.
    if all(program.signatures for program in programs):
        loaded = list(map(loaded_values, programs, digests))

    def paired(signatures: list[Signature]) -> _Pairing:
        graphs = list(map(_loaded_copy, programs, signatures, loaded))
        return _Pairing(graphs, *node_changes(graphs, digests))

    first, second = (program.signatures for program in programs)
    shared = [] if name else [key for key in first if key in second and key != chosen[0].name]
    pairings = {chosen[0].name: paired(chosen)}
    pairings |= {key: paired([first[key], second[key]]) for key in shared}
    graphs, changes, _ = pairings[chosen[0].name]
    reshared = set(_sharing_otherwise(pairings))
    others = [key for key in shared if pairings[key].changes or key in reshared]
    if set(loaded[0].values()) != set(loaded[1].values()):
        others.append(LOADING)

    def layer_of(change: NodeChange) -> str:
        data = graphs[1].nodes[change.after] if change.after else graphs[0].nodes[change.before]
        return str(data["layer"])

    found = Diff(
        signature=chosen[0].name,
        signatures=list(_signature_changes(programs, chosen)),
        ops=_op_changes(graphs),
        weights=[*_variable_changes(programs, digests), *_constants(programs, graphs, changes)],
        layers=[LayerChange(*each) for each in grouped(changes, layer_of).items()],
        other_graphs=others,
        assets=_asset_changes(models),
    )
    # They repeat each layer many times over, so they are read only to rule out a difference.
    if found.same and name is None and all(program.object_graph for program in programs):
        old, new = map(saved_functions, programs, digests)
        calls = [f"{path}()" for path in old | new if old.get(path) != new.get(path)]
        return dataclasses.replace(found, other_graphs=calls)
    return found


def _loaded_copy(
    program: Program, signature: Signature, loaded: Mapping[Origin, str]
) -> nx.MultiDiGraph:
    graph = condensed(plain_copy(program, signature, None))
    for _, data in graph.nodes(data=True):
        if value := loaded.get(origin_of(data)):
            data[LOADED] = value
    return graph


def _sharing_otherwise(pairings: Mapping[str, _Pairing]) -> Iterator[str]:
    """The signatures that pair a written variable or table otherwise than an earlier one did."""
    originals = (pairing.graphs[0] for pairing in pairings.values())
    written = {origin_of(graph.nodes[holder]) for graph in originals for holder in writes_of(graph)}
    agreed: dict[Origin, Origin] = {}
    for key, ((old, new), _, partners) in pairings.items():
        for before, after in partners.items():
            holder, partner = origin_of(old.nodes[before]), origin_of(new.nodes[after])
            if holder in written and agreed.setdefault(holder, partner) != partner:
                yield key


def _spec(dtype: str, shape: types.Shape) -> str:
    return f"{dtype} {types.format_shape(shape)}"


def _signature_changes(
    programs: list[Program], chosen: list[Signature]
) -> Iterator[SignatureChange]:
    first, second = (program.signatures for program in programs)
    if not (first and second):  # A bare graph's has no name to go by.
        first, second = ({"": signature} for signature in chosen)
    for name in first | second:
        if name not in first or name not in second:
            yield SignatureChange(
                name, "", *("present" if name in s else None for s in (first, second))
            )
            continue
        old, new = (
            {
                f"{side} {key}": _spec(ref.dtype, ref.shape)
                for side, refs in (("input", signature.inputs), ("output", signature.outputs))
                for key, ref in refs.items()
            }
            for signature in (first[name], second[name])
        )
        for part in old | new:
            if old.get(part) != new.get(part):
                yield SignatureChange(name, part, old.get(part), new.get(part))


def _op_changes(graphs: list[nx.MultiDiGraph]) -> list[OpChange]:
    """The largest change first."""
    old, new = (Counter(op for _, op in graph.nodes(data="op")) for graph in graphs)
    counted = [OpChange(op, old[op], new[op]) for op in sorted(old | new) if old[op] != new[op]]
    real = (change for change in counted if change.op not in PSEUDO_OPS)
    return sorted(real, key=lambda change: -abs(change.after - change.before))


def _digests(program: Program) -> dict[str, str]:
    """One weight is in memory at a time."""
    return {printable(key): digest(program.weights[key]) for key in _weight_keys(program)}


def _weight_keys(program: Program) -> list[str]:
    weights = program.weights
    keys = (key for key in weights.keys() if key != OBJECT_GRAPH_KEY)  # noqa: SIM118
    return [key for key in keys if weights.dtype(key) not in types.HANDLES]


def _variable_changes(
    programs: list[Program], digests: list[dict[str, str]]
) -> Iterator[WeightChange]:
    """A variable that only has another key in the checkpoint is the same."""
    old, new = (
        {key: known[printable(key)] for key in _weight_keys(program)}
        for program, known in zip(programs, digests, strict=True)
    )
    gone, come = (Counter(a[key] for key in a if key not in b) for a, b in ((old, new), (new, old)))
    moved = [gone & come, gone & come]
    names = {key: node.name for p in programs for node, key in Variables(p).keys.items()}
    for key in old | new:
        if old.get(key) == new.get(key):
            continue
        side = int(key in new)
        if (key in old) != (key in new) and moved[side][value := (old, new)[side][key]]:
            moved[side][value] -= 1
            continue
        values = [
            program.weights[key] if key in held else None
            for program, held in zip(programs, (old, new), strict=True)
        ]
        yield _weight_change(names.get(key, key), *values)


def _constants(
    programs: list[Program], graphs: list[nx.MultiDiGraph], changes: list[NodeChange]
) -> Iterator[WeightChange]:
    """A frozen graph's weights are constants."""
    stored: list[dict[Origin, Node]] = [
        {(printable(g.name), printable(n.name)): n for g in p.graphs for n in g.find("Const")}
        for p in programs
    ]
    for change in changes:
        if change.op == "Const" and VALUE in change.details:
            ends = graphs[0].nodes[change.before], graphs[1].nodes[change.after]
            nodes = (s[origin_of(end)] for s, end in zip(stored, ends, strict=True))
            old, new = (tensor_value(node.attrs[VALUE].tensor) for node in nodes)
            if old is not None and new is not None:
                yield _weight_change(ends[1]["name"], old, new)


def _weight_change(name: str, old: np.ndarray | None, new: np.ndarray | None) -> WeightChange:
    before, after = (None if a is None else _spec(types.dtype_of(a), a.shape) for a in (old, new))
    change = WeightChange(name, before, after)
    if old is None or new is None or old.shape != new.shape or not old.size:
        return change
    if not all(np.can_cast(array.dtype, np.complex128) for array in (old, new)):
        return change
    old, new = old.reshape(-1), new.reshape(-1)
    largest = [
        _largest_gap(old[start : start + _CHUNK], new[start : start + _CHUNK])
        for start in range(0, old.size, _CHUNK)
    ]
    return dataclasses.replace(change, max_difference=float(np.max(largest)))


def _largest_gap(old: np.ndarray, new: np.ndarray) -> float:
    wide = np.complex128 if "c" in (old.dtype.kind, new.dtype.kind) else np.float64
    old, new = old.astype(wide), new.astype(wide)
    differs = (old != new) & ~(np.isnan(old) & np.isnan(new))  # Nor have equal infinities a gap.
    return float(np.max(np.abs(old[differs] - new[differs]), initial=0))


def _asset_changes(models: Sequence[Model]) -> list[str]:
    old, new = (
        {
            file.relative_to(model.source).as_posix(): file
            for file in sorted((model.source / "assets").rglob("*"))
            if file.is_file()
        }
        for model in models
    )
    return [
        name
        for name in old | new
        if name not in old or name not in new or not filecmp.cmp(old[name], new[name], False)
    ]
