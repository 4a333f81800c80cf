"""What the search can decide, in the order in which the passes run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from graphopt.analysis import op_kinds
from graphopt.passes import find_pass
from graphopt.rewriting.options import PassSpec
from graphopt.tune.outcome import TENSORFLOW

Choice: TypeAlias = tuple[PassSpec, ...]
Plan: TypeAlias = Mapping[str, Choice]
"""A choice for each decision, by name. One that is left out applies no pass."""

_CONVOLUTIONS = op_kinds.ops("Conv2D DepthwiseConv2dNative")
_PRODUCTS = op_kinds.BATCH_MATMULS | op_kinds.ops("MatMul Einsum")
_LIGHT = op_kinds.ELEMENTWISE | op_kinds.REDUCTIONS | op_kinds.ops("BiasAdd Softmax Transpose")


@dataclass(frozen=True)
class Option:
    passes: str
    """Pass specifications, separated by spaces."""
    gain: float
    """The share of the decision's ops' time that it typically saves. It only orders the trials."""
    by_site: bool = False
    """Whether each kind of site is timed on its own, and kept only where it wins."""

    @property
    def choice(self) -> Choice:
        return tuple(map(PassSpec.parse, self.passes.split()))

    def is_allowed(self, trainable_only: bool, allow_approximate: bool) -> bool:
        definitions = [find_pass(spec.name) for spec in self.choice]
        return all(
            (definition.use == "trainable" or not trainable_only)
            and (definition.fidelity == "exact" or allow_approximate)
            for definition in definitions
        )


@dataclass(frozen=True)
class Decision:
    name: str
    ops: frozenset[str] | None
    """The op types whose time is at stake; None for all."""
    options: tuple[Option, ...]
    """The search starts from the first that is allowed."""
    targets: tuple[str, ...] = (TENSORFLOW,)


WHOLE_MODEL_XLA = "jit-cluster:whole=true"

DECISIONS = (
    Decision("depthwise", _CONVOLUTIONS, (Option("depthwise", 0.8),)),
    Decision("simplify", None, (Option("simplify:share_bodies=true", 0.1),)),
    Decision("fold", None, (Option("fold-affine fold-pad", 0.2),)),
    Decision("freeze", None, (Option("", 0.01), Option("freeze:max_bytes=65536", 0.02))),
    Decision(
        "precision",
        _CONVOLUTIONS | _PRODUCTS,
        (Option("", 0.01), Option("precision:dtype=bfloat16,keep=Depthwise", 0.3)),
    ),
    Decision(
        "xla",
        None,
        (
            Option("", 0.01),
            Option("jit-cluster", 0.2),
            Option("jit-cluster:ops=elementwise", 0.15),
            Option("jit-cluster:ops=elementwise", 0.05, True),
        ),
    ),
)


def passes_of(plan: Plan) -> list[PassSpec]:
    return [spec for decision in DECISIONS for spec in plan.get(decision.name, ())]


def passes_before(plan: Plan, stop: Decision) -> list[PassSpec]:
    earlier = {decision.name for decision in DECISIONS[: DECISIONS.index(stop)]}
    return passes_of({name: choice for name, choice in plan.items() if name in earlier})
