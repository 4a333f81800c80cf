"""The nodes that the options allow in a cluster."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

from graphopt.analysis import op_kinds
from graphopt.errors import InputError
from graphopt.ir import Node
from graphopt.ir.node import INTERFACE_OPS
from graphopt.rewriting.scoping import compile_pattern

OpSet: TypeAlias = Literal["all", "elementwise", "no-conv", "no-depthwise", "loops"]

VIEWS = op_kinds.RESHAPES | op_kinds.ops("Identity IdentityN StopGradient Snapshot EnsureShape")
"""Free in TensorFlow, where the result shares its input's memory."""

_LIGHT = (
    op_kinds.ELEMENTWISE
    | op_kinds.REDUCTIONS
    | op_kinds.FUNCTIONAL
    | VIEWS
    | INTERFACE_OPS
    | op_kinds.ops(
        "AddN ArgMax ArgMin Assert BiasAdd BroadcastArgs BroadcastTo ClipByValue ConcatV2 Const "
        "DepthToSpace Fill FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 GatherV2 LogSoftmax "
        "NoOp OneHot OnesLike Pack Pad PadV2 Range Rank ReadVariableOp ReverseV2 Roll Select "
        "Shape ShapeN Size Slice Softmax SpaceToDepth Split SplitV StridedSlice Tile Transpose "
        "Unpack XlaDynamicSlice XlaDynamicUpdateSlice ZerosLike"
    )
)
_TAKES_BIAS = op_kinds.ALL_CONVOLUTIONS | {"MatMul"}


@dataclass(frozen=True)
class Selection:
    scope: re.Pattern[str] | None = None
    ops: OpSet = "all"
    min_size: int = 2
    keep_fusions: bool = True
    keys: frozenset[str] | None = None

    @classmethod
    def of(
        cls, scope: str | None, ops: OpSet, min_size: int, keep_fusions: bool, keys: str | None
    ) -> Selection:
        if min_size < 1:
            raise InputError(f"min_size={min_size} is not valid. Give 1 or more.")
        wanted = None if keys is None else frozenset(re.findall(r"\w+", keys))
        return cls(compile_pattern("scope", scope), ops, min_size, keep_fusions, wanted)

    def allows(self, op: str) -> bool:
        if self.ops == "elementwise":
            return op in _LIGHT or op.startswith("TensorList")
        if self.ops == "no-conv":
            return not op.startswith(("Conv", "Depthwise", "XlaConv"))
        return self.ops != "no-depthwise" or not op.startswith("Depthwise")


def fused_followers(node: Node) -> list[Node]:
    """The bias and activation that TensorFlow runs inside the node's own kernel."""
    if node.op not in _TAKES_BIAS:
        return []
    first = {"BiasAdd", *(op_kinds.BATCH_NORMS if node.op == "Conv2D" else ())}
    followers: list[Node] = []
    for expected in (first, op_kinds.FUSED_ACTIVATIONS):
        readers = node.output().readers
        if len(readers) != 1 or readers[0].op not in expected:
            break
        node = readers[0]
        followers.append(node)
    return followers
