"""What a pass did and did not do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from graphopt.analysis.fact import Fact
from graphopt.ir import Graph, Program, Shape, Signature, Value
from graphopt.ir.program import Carried

Fidelity: TypeAlias = Literal["exact", "approximate", "changes-model"]
Use: TypeAlias = Literal["trainable", "inference"]


@dataclass(frozen=True)
class Caveat:
    """A way in which a caller can tell the result from its original."""

    kind: str
    """A fixed word for programs to match, such as `baked-weights`."""
    text: str


@dataclass(frozen=True)
class Site:
    function: str
    """Empty for the main graph."""
    node: str
    detail: str
    """What was done, or why it was not."""
    calls: int
    """How many places of the signature run it; 0 when only other entry points do."""


class Size(NamedTuple):
    """A number, times some of a region's dynamic sizes."""

    factor: int
    symbols: tuple[int, ...] = ()


class RegionInput(NamedTuple):
    dtype: str
    fact: Fact
    array: np.ndarray | None
    """The value that the rule relied on."""
    example_shape: Shape = None
    """Its shape on the example inputs, where the settings have any."""
    sizes: tuple[Size, ...] = ()
    entries: tuple[Size, ...] = ()
    """Its elements, if it is a vector of sizes."""


@dataclass(frozen=True)
class Region:
    """A rewritten piece and its original, side by side on the same placeholders."""

    site: Site
    graph: Graph
    inputs: dict[str, RegionInput]
    before: list[Value]
    after: list[Value]
    kind: str = ""
    """What a pass's `skip_sites` option names it by."""
    stands_for: list[Site] = field(default_factory=list)
    """The applied sites of its kind."""


class SketchNode(NamedTuple):
    name: str
    op: str
    shape: Shape
    inputs: tuple[str, ...]
    is_changed: bool
    """Otherwise it only feeds the site."""


class Sketch(NamedTuple):
    """One site as a picture."""

    site: Site
    before: tuple[SketchNode, ...]
    after: tuple[SketchNode, ...]


@dataclass(frozen=True)
class Bridge:
    """How a signature that a pass has changed does the work of the one before."""

    before: Signature
    after: Signature
    inputs: Mapping[str, str]
    """For each input that stays, its former key."""
    outputs: Mapping[str, str]
    orders: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """For an input whose axes have moved: the former position of each."""
    carried: Mapping[str, Carried] = field(default_factory=dict)
    witness: Program | None = None
    """The original with its inner tensors laid open. `before` is then its signature."""
    front: Signature | None = None
    """Of the witness: its values for the new inputs."""

    @classmethod
    def keeping_keys(cls, before: Signature, after: Signature, **changes: Any) -> "Bridge":
        inputs, outputs = ({key: key for key in refs} for refs in (before.inputs, before.outputs))
        return cls(before, after, inputs, outputs, **changes)

    @property
    def first_state(self) -> dict[str, np.ndarray]:
        return {key: state.initial for key, state in self.carried.items()}


@dataclass
class PassReport:
    name: str
    options: dict[str, Any]
    fidelity: Fidelity
    use: Use
    applied_sites: list[Site] = field(default_factory=list)
    declined_sites: list[Site] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list, repr=False)
    sketches: dict[tuple[str, ...], Sketch] = field(default_factory=dict, repr=False)
    """One for each kind of site."""
    caveats: list[Caveat] = field(default_factory=list)
    bridge: Bridge | None = field(default=None, repr=False)

    @property
    def applied(self) -> int:
        return count_sites(self.applied_sites)

    @property
    def declined(self) -> int:
        return count_sites(self.declined_sites)


def count_sites(sites: list[Site]) -> int:
    """An export holds several traces of one layer, so count what the signature runs."""
    return sum(site.calls for site in sites) or len(sites)
