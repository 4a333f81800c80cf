"""The nodes that the options allow in a cluster."""

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

from graphopt.analysis import op_kinds
from graphopt.ir import Node
from graphopt.ir.node import INTERFACE_OPS
from graphopt.ir.traversal import sole_reader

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
        reader = sole_reader(followers[-1] if followers else node)
        if reader is None or reader.op not in expected:
            break
        followers.append(reader)
    return followers
