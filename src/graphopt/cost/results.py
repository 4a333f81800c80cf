"""What a model costs."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from graphopt.cost.device import Device
from graphopt.cost.roofline import Bound
from graphopt.cost.scopes import scope_of
from graphopt.display import Displayed
from graphopt.grouping import grouped

TimeModel: TypeAlias = Literal["roofline", "grappler"]


@dataclass(frozen=True)
class OpCost:
    """One op. Every figure covers all its runs in one call of the model."""

    name: str
    op: str
    scope: str
    """The layer that it belongs to."""
    shape: tuple[int, ...]
    """Of its first output."""
    runs: int
    macs: int
    flops: int
    bytes: int
    predicted_seconds: float
    bound: Bound
    fused_into: str | None = None
    """The op whose kernel does this one's work too, and is charged for it."""
    cluster: str | None = None
    """The XLA cluster that it is compiled in."""
    is_backward: bool = False
    live_bytes: int = 0
    """The inputs and activations that are alive while it runs."""

    @property
    def is_compiled(self) -> bool:
        return self.cluster is not None


@dataclass(frozen=True)
class Group:
    """The ops of one type or one scope."""

    name: str
    count: int
    macs: int
    flops: int
    bytes: int
    predicted_seconds: float
    bound: Bound
    """What limits most of its time."""


@dataclass(frozen=True)
class Uncounted:
    name: str
    op: str
    reason: str


@dataclass(frozen=True)
class Suggestion:
    kind: Literal["pass", "xla", "batch"]
    action: str
    """For a pass, what to give `rewrite`."""
    detail: str
    predicted_speed_up: float
    """For a pass, over the model after the passes that are listed before it."""


@dataclass
class Estimate(Displayed):
    """For one call of the signature; with `train`, for the forward and the backward pass."""

    device: Device
    time_model: TimeModel
    shapes: dict[str, tuple[int, ...]]
    train: bool
    ops: list[OpCost] = field(repr=False)
    parameters: int
    parameter_bytes: int
    peak_memory_bytes: int
    """Inputs, activations and gradients, without the parameters."""
    predicted_seconds: float
    work_seconds: float
    """With every kernel waiting for the one before."""
    critical_path_seconds: float
    uncounted: list[Uncounted]
    assumptions: list[str]
    largest_batch: int | None = None
    """For the memory size that was asked about."""
    advice: list[Suggestion] = field(default_factory=list)
    untried: list[str] = field(default_factory=list)
    """The passes that the advice had no time for."""
    in_session: bool = False
    """Whether the call is priced as a Session makes it, and not `tf.saved_model.load`."""
    caveats: list[str] = field(default_factory=list)
    """Why the prediction may not hold for the target."""

    @property
    def range_seconds(self) -> tuple[float, float] | None:
        """Where the measured time is likely to lie. None for a preset, or by Grappler."""
        margin = self.device.margin if self.time_model == "roofline" else None
        seconds = self.predicted_seconds
        return None if margin is None else (seconds / margin, seconds * margin)

    @property
    def macs(self) -> int:
        """Multiply-accumulates of convolutions and matrix products."""
        return sum(op.macs for op in self.ops)

    @property
    def flops(self) -> int:
        return sum(op.flops for op in self.ops)

    @property
    def bytes(self) -> int:
        return sum(op.bytes for op in self.ops)

    @property
    def parallelism(self) -> float:
        """The most that running independent branches side by side could gain."""
        return self.work_seconds / self.critical_path_seconds if self.critical_path_seconds else 1.0

    def by_type(self) -> list[Group]:
        return _totals(self.ops, lambda op: op.op)

    def by_scope(self, depth: int | None = None) -> list[Group]:
        """`depth` cuts the scopes to that many levels."""
        return _totals(self.ops, lambda op: scope_of(op.name, depth))


def seconds_by_bound(ops: Iterable[OpCost]) -> defaultdict[Bound, float]:
    shares = defaultdict[Bound, float](float)
    for op in ops:
        shares[op.bound] += op.predicted_seconds
    return shares


def _totals(ops: Iterable[OpCost], key: Callable[[OpCost], str]) -> list[Group]:
    """The most expensive first."""
    groups = []
    for name, group in grouped(ops, key).items():
        shares = seconds_by_bound(group)
        totals = (sum(getattr(op, key) for op in group) for key in ("macs", "flops", "bytes"))
        macs, flops, moved = totals
        bound = max(shares, key=shares.__getitem__)
        groups.append(Group(name, len(group), macs, flops, moved, sum(shares.values()), bound))
    return sorted(groups, key=lambda group: -group.predicted_seconds)
