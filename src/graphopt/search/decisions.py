"""What the search can decide, in the order in which the passes run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from graphopt.analysis import op_kinds
from graphopt.pipelines.catalogue import find_pass
from graphopt.rewriting.options import PassSpec
from graphopt.search.outcome import EVERY_TARGET, TENSORFLOW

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

_TIDY = (
    "depthwise simplify:share_bodies=true tied-embedding narrow-tokens merge-convs hoist-strides"
)
_AS_PRODUCTS = "conv-to-matmul unroll-depthwise simplify:share_bodies=true"
_XLA_LAYOUT = "weight-layout:min_size=1000000 weight-layout:layout=transposed"


def _optional(
    name: str,
    ops: frozenset[str] | None,
    *options: Option,
    targets: tuple[str, ...] = (TENSORFLOW,),
) -> Decision:
    """A decision that starts from no pass."""
    return Decision(name, ops, (Option("", 0.001), *options), targets)


DECISIONS = (
    Decision("serving", None, (Option("drop-training", 0.1),), EVERY_TARGET),
    Decision("tidying", None, (Option(_TIDY, 0.5),), EVERY_TARGET),
    Decision("gradients", None, (Option("drop-gradients", 0.01),)),
    _optional("caches", None, Option("loop-caches", 0.06)),
    # ONNX has recurrent ops of its own, which match only a loop that is still as Keras wrote it.
    Decision("loops", None, (Option("hoist-slices", 0.1), Option("", 0.005))),
    Decision(
        "activations",
        op_kinds.UNARY,
        (
            Option("activations:gelu=foldable layer-norm", 0.1),
            Option("activations layer-norm", 0.05),
        ),
    ),
    Decision(
        "folding",
        _LIGHT,
        (Option("merge-groups fold-affine fold-pad", 0.5), Option("fold-pad", 0.01)),
        EVERY_TARGET,
    ),
    _optional("pointwise", _CONVOLUTIONS, Option("conv-to-matmul", 0.02)),
    Decision("flattening", _PRODUCTS, (Option("flatten-dense", 0.05), Option("", 0.002))),
    _optional("merging", _PRODUCTS, Option("merge-products", 0.03), targets=EVERY_TARGET),
    _optional(
        "layout",
        _PRODUCTS,
        Option("weight-layout", 0.08, by_site=True),
        Option("weight-layout:layout=transposed", 0.03, by_site=True),
    ),
    _optional("norms", op_kinds.REDUCTIONS, Option("fuse-layer-norm", 0.05)),
    _optional("freezing", None, Option("freeze:max_bytes=65536", 0.01)),
    _optional(
        "precision",
        _CONVOLUTIONS | _PRODUCTS,
        Option("precision:dtype=bfloat16,keep=Depthwise", 0.3),
    ),
    _optional("storage", None, Option("store-weights", 0.012)),
    _optional(
        "xla",
        None,
        Option(f"winograd {_AS_PRODUCTS} {_XLA_LAYOUT} jit-cluster", 0.3),
        Option("jit-cluster:ops=elementwise", 0.07),
        Option(f"{_AS_PRODUCTS} jit-cluster", 0.1),
        Option(f"merge-products weight-layout store-weights {WHOLE_MODEL_XLA}", 0.11),
        Option("jit-cluster:ops=no-depthwise", 0.05),
        Option("jit-cluster:ops=elementwise", 0.04, by_site=True),
        Option("jit-cluster:ops=loops", 0.03),
        Option("jit-cluster:ops=no-conv", 0.02),
        Option("jit-cluster", 0.005),
    ),
    Decision("pruning", None, (Option("drop-unread-weights", 0.01),)),
)


def passes_of(plan: Plan) -> list[PassSpec]:
    return [spec for decision in DECISIONS for spec in plan.get(decision.name, ())]


def passes_before(plan: Plan, stop: Decision) -> list[PassSpec]:
    earlier = {decision.name for decision in DECISIONS[: DECISIONS.index(stop)]}
    return passes_of({name: choice for name, choice in plan.items() if name in earlier})
