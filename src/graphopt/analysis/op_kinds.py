"""Families of ops that several analyses and passes treat alike."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from graphopt.ir.node import INTERFACE_OPS

T = TypeVar("T")


def ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


def by_op(table: Mapping[T, str]) -> dict[str, T]:
    """Turns a table that lists op names for each entry round."""
    return {op: entry for entry, names in table.items() for op in names.split()}


def filing_in(table: dict[str, T]) -> Callable[[str | Iterable[str]], Callable[[T], T]]:
    """A decorator that takes op names, and enters its function in the table for each."""

    def for_ops(names: str | Iterable[str]) -> Callable[[T], T]:
        def enter(function: T) -> T:
            table.update(dict.fromkeys(ops(names) if isinstance(names, str) else names, function))
            return function

        return enter

    return for_ops


PLACEHOLDERS = ops("Placeholder PlaceholderV2 PlaceholderWithDefault")
CALLS = ops("PartitionedCall StatefulPartitionedCall")
LOOPS = ops("While StatelessWhile")
BRANCHES = ops("If StatelessIf Case StatelessCase")
FUNCTIONAL = CALLS | LOOPS | BRANCHES
SWITCHES = ops("Switch RefSwitch")
MERGES = ops("Merge RefMerge")
ENTERS = ops("Enter RefEnter")
V1_CONTROL_FLOW = ops(
    "Switch RefSwitch _SwitchN Merge RefMerge Enter RefEnter Exit RefExit NextIteration "
    "RefNextIteration LoopCond ControlTrigger"
)
VARIABLES = ops("VarHandleOp VariableV2 Variable")
STRUCTURAL = INTERFACE_OPS | V1_CONTROL_FLOW | PLACEHOLDERS
"""They route values and compute none."""

UNARY = ops(
    "Abs Acos Acosh Asin Asinh Atan Atanh Cast Ceil Cos Cosh Digamma Elu Erf Erfc Erfinv Exp "
    "Expm1 Floor Inv Invert IsFinite IsInf IsNan LeakyRelu Lgamma Log Log1p LogicalNot Neg "
    "Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt "
    "Square Tan Tanh"
)
"""Elementwise, with one input."""

BINARY = ops(
    "Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Div DivNoNan FloorDiv FloorMod Greater "
    "GreaterEqual LeftShift Less LessEqual LogicalAnd LogicalOr Maximum Minimum Mod Mul MulNoNan "
    "Pow RealDiv RightShift SquaredDifference Sub TruncateDiv TruncateMod Xdivy Xlog1py Xlogy "
    "Equal NotEqual"
)
"""Elementwise, with two inputs that broadcast."""

ELEMENTWISE = UNARY | BINARY | ops("SelectV2")
ADDS = ops("Add AddV2")
DIVISIONS = ops("RealDiv Div")
INTEGER_CHECKS = ops("Div FloorDiv FloorMod Mod Pow RealDiv TruncateDiv TruncateMod")
"""On integers, they refuse some second operands."""
INEQUALITIES = ops("Greater GreaterEqual Less LessEqual")
REDUCTIONS = ops("All Any EuclideanNorm Max Mean Min Prod Sum")
RESHAPES = ops("Reshape Squeeze ExpandDims")
COPIES = ops("Identity StopGradient")
GATHERS = ops("Gather GatherV2 ResourceGather")
SHAPE_QUERIES = ops("Shape ShapeN Size Rank")
SHAPE_ONLY = SHAPE_QUERIES | {"ZerosLike", "OnesLike"}
"""They ignore their input's values."""

BATCH_MATMULS = ops("BatchMatMul BatchMatMulV2 BatchMatMulV3")
MATMULS = BATCH_MATMULS | {"MatMul"}
PRODUCTS = MATMULS | {"Einsum"}
DEPTHWISE = "DepthwiseConv2dNative"
CONVOLUTIONS = frozenset({"Conv2D", DEPTHWISE})
FULL_CONVOLUTIONS = ops("Conv2D Conv3D")
"""Each filter reads all the channels of its group."""

ALL_CONVOLUTIONS = CONVOLUTIONS | FULL_CONVOLUTIONS
BATCH_NORMS = ops("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
FUSED_ACTIVATIONS = ops("Relu Relu6 Elu LeakyRelu")
"""What TensorFlow's CPU kernels apply while they add a product's bias."""

RANDOM = ops(
    "Multinomial ParameterizedTruncatedNormal RandomGamma RandomPoisson RandomPoissonV2 "
    "RandomShuffle RandomStandardNormal RandomUniform RandomUniformInt TruncatedNormal"
)
VARIABLE_READS = ops(
    "ReadVariableOp ResourceGather ResourceGatherNd VariableShape VarIsInitializedOp "
    "IsVariableInitialized"
)
TABLE_FINDS = ops("LookupTableFind LookupTableFindV2")
TABLE_READS = TABLE_FINDS | ops("LookupTableSize LookupTableSizeV2")
NEVER_FOLDED = ("FakeQuant", "Quantize", "Dequantize", "Xla")
"""Prefixes. Converters read the ranges in quantisation ops, and to run an XLA op is to compile."""


def transpose_flags(op: str) -> tuple[str, str]:
    """The attributes that transpose the two operands of one of the MATMULS."""
    return ("adj_x", "adj_y") if op in BATCH_MATMULS else ("transpose_a", "transpose_b")
