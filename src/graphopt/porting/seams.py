"""Where to cut a model so that the part with its weights converts."""

import re
from collections.abc import Collection
from typing import NamedTuple

from graphopt.analysis import calls, op_kinds
from graphopt.analysis.facts import Facts
from graphopt.analysis.frames import v1_nesting
from graphopt.ir import Graph, Node, Program, Signature, Value, types
from graphopt.ir.traversal import behind_identities, reachable, topological_order
from graphopt.measure.observe import Flattened
from graphopt.passes.surgery.naming import Names
from graphopt.porting.blockers import Blocker
from graphopt.rewriting.options import PassSpec

_LAYERS = re.compile("MatMul|Conv[23]D|Depthwise|Einsum|LSTM|GRU")
_IDLE = op_kinds.PLACEHOLDERS | op_kinds.COPIES | {"Const"}
_UNPACKING = ("Ragged", "Sparse", "LookupTable")


class Seam(NamedTuple):
    inputs: list[str]
    outputs: list[str]
    """Empty if they stay as they are."""
    loses_layers: bool

    @property
    def spec(self) -> PassSpec:
        options = {"inputs": "+".join(self.inputs), "outputs": "+".join(self.outputs)}
        return PassSpec("cut", {key: names for key, names in options.items() if names})


def find_seam(program: Program, signature: Signature, blockers: Collection[Blocker]) -> Seam | None:
    """A blocker before the first layer goes with the front, and any other with the tail."""
    flat = Flattened(program, signature).program
    main, facts = flat.main, Facts(flat)
    for node in main.find("IdentityN"):
        main.hand_over_reads(node, dict(enumerate(node.inputs)))
    fed = dict.fromkeys(flat.main_nodes(*(ref.tensor for ref in signature.inputs.values())))
    ends = {key: main.value(ref.tensor) for key, ref in signature.outputs.items()}
    ends = {key: behind_identities(value, {"IdentityN"}) for key, value in ends.items()}
    nesting = v1_nesting(main)

    def sources(node: Node) -> list[Node]:
        return [] if node in fed else [value.node for value in node.inputs]

    live = reachable([value.node for value in ends.values()], sources)

    def readers(node: Node) -> list[Node]:
        return [reader for _, reader, _ in main.data_edges(node) if reader in live]

    def inside(node: Node) -> list[Node]:
        return [node, *(each for function in facts.calls.functions_of([node]) for each in function)]

    varying = reachable(fed, readers)
    layers = [n for n in varying if any(_LAYERS.search(each.op) for each in inside(n))]
    blocked = [node for node in live if _is_blocked(inside(node), blockers)]
    late = reachable(layers, readers)

    def spills(node: Node) -> list[Node]:
        """The readers that belong with it, since a caller could not well feed them."""
        return [
            reader
            for value in node.outputs
            for reader in value.readers
            if reader in live and reader not in late
            if nesting[node] or _is_awkward(facts, value) or reader.op.startswith(_UNPACKING)
        ]

    early = [node for node in blocked if node not in late]
    unpacking = [
        n for n in reachable(early, readers) if n not in late and n.op.startswith(_UNPACKING)
    ]
    front = reachable(reachable([*early, *unpacking], spills), sources)
    front = dict.fromkeys(front.keys() & {*varying, *reachable(early, readers)})
    tail = reachable(
        [node for node in blocked if node in late],
        lambda n: [
            *readers(n),
            *(v.node for v in n.inputs if nesting[v.node] or v.dtype == "variant"),
        ],
    )
    kept = {key: v for key, v in ends.items() if v.node not in tail and v.node not in front}
    handed_on = [v for v in _crossing(main, live, tail) if v.node in late]
    core = reachable(
        [value.node for value in (*kept.values(), *handed_on)],
        lambda node: [] if node in front else sources(node),
    )
    taken = [v for v in _crossing(main, front, core.keys() - front.keys()) if v.node not in fed]
    works = any(n.op not in _IDLE for n in core.keys() - front.keys())
    if not works or not (taken or len(kept) < len(ends)):
        return None
    names = Names(program, signature)
    inputs, outputs = (
        list(dict.fromkeys(_name(names, value) for value in values))
        for values in (taken, handed_on)
    )
    outputs = [*kept, *outputs] if len(kept) < len(ends) else []
    return Seam(inputs, outputs, not tail.keys().isdisjoint(layers))


def _is_awkward(facts: Facts, value: Value) -> bool:
    """A vector of sizes would have to fit the other inputs."""
    fact = facts.of(value)
    is_sizes = value.dtype in types.INDEX_TYPES and fact.elements is not None
    return is_sizes or value.dtype in ("string", "variant", "complex64", "complex128")


def _is_blocked(nodes: list[Node], blockers: Collection[Blocker]) -> bool:
    """Passes name what they add after the node that it stands for."""
    names = {calls.without_calls(node.name) for node in nodes if node.op not in op_kinds.STRUCTURAL}
    for blocker in blockers:
        parts = calls.without_calls(blocker.node).split("/")
        if any("/".join(parts[:end]) in names for end in range(len(parts), 0, -1)[:3]):
            return True
    return False


def _crossing(main: Graph, before: Collection[Node], after: Collection[Node]) -> list[Value]:
    return [
        value
        for node in topological_order(main)
        if node in before and node not in after
        for value in node.outputs
        if any(reader in after for reader in value.readers)
    ]


def _name(names: Names, value: Value) -> str:
    """Inlining puts an Identity behind each result of a call."""
    while (name := names.of_inlined(value)) is None and value.node.op == "Identity":
        value = value.node.inputs[0]
    return name or value.name
