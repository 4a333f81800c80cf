"""Division, remainders, and functions at the ends of their range."""

from graphopt.analysis import op_kinds
from graphopt.ir import Node, Value, types
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import polynomial
from graphopt.targets.lowering.formulas import count_to, may_be_negative

_WITH_ZERO_CASE = {"MulNoNan": None, "Xdivy": None, "Xlogy": "Log", "Xlog1py": "Log1p"}


@rule(Op("FloorDiv", Any("x"), Any("y")))
def floor_integer_quotient(rw: Rewriter, x: Value, y: Value) -> Value | None:
    """ONNX's division truncates. That is one too many where the two remainders differ."""
    is_signed = (x.dtype or "").startswith("int")
    if not is_signed or not (may_be_negative(rw, x) or may_be_negative(rw, y)):
        return None
    quotient = rw.op("TruncateDiv", x, y)
    is_above = rw.op(
        "NotEqual", rw.op("Sub", x, rw.op("Mul", quotient, y)), rw.op("FloorMod", x, y)
    )
    return rw.op("Sub", quotient, rw.cast(is_above, x.dtype or ""))


@rule(Op("FloorMod", Any("x"), Any("y")))
def floor_float_remainder(rw: Rewriter, x: Value, y: Value) -> Value | None:
    """`x - floor(x / y) * y` is off by a whole `y` where the quotient rounds to an integer."""
    if x.dtype not in types.FLOATS:
        return None
    rest = rw.op("Mod", x, y)
    has_wrong_sign = rw.op("Less", rw.op("Mul", rest, rw.op("Sign", y)), 0)
    return rw.op("SelectV2", has_wrong_sign, rw.op("AddV2", rest, y), rest)


@rule(Op(["Mod", "TruncateMod"], Any("x"), Any("y"), name="node"))
def truncate_remainder(rw: Rewriter, node: Node, x: Value, y: Value) -> Value | None:
    if x.dtype in types.FLOATS:
        return None if node.op == "Mod" else rw.op("Mod", x, y)
    return rw.op("Sub", x, rw.op("Mul", rw.op("TruncateDiv", x, y), y))


@rule(Op("TruncateDiv", Any("x"), Any("y")))
def truncate_float_quotient(rw: Rewriter, x: Value, y: Value) -> Value | None:
    if x.dtype not in types.FLOATS:
        return None
    quotient = rw.op("RealDiv", x, y)
    return rw.op("Mul", rw.op("Sign", quotient), rw.op("Floor", rw.op("Abs", quotient)))


@rule(Op("TruncateDiv", Any("x"), Any("y")))
def truncate_integer_quotient(rw: Rewriter, x: Value, y: Value) -> Value | None:
    if x.dtype != "int32":
        return None
    floor = rw.op("FloorDiv", x, y)
    is_inexact = rw.op("NotEqual", rw.op("Mul", floor, y), x)
    is_low = rw.op("LogicalAnd", is_inexact, rw.op("Less", floor, 0))
    return rw.op("AddV2", floor, rw.cast(is_low, "int32"))


@rule(Op("FloorDiv", Any("x"), Any("y")))
def floor_float_quotient(rw: Rewriter, x: Value, y: Value) -> Value | None:
    """TFLite divides in double precision, where 1.5 // 0.1 is 14."""
    if x.dtype != "float32":
        return None
    # The converter would fuse a plain Floor with the division again.
    return rw.op("Neg", rw.op("Ceil", rw.op("Neg", rw.op("RealDiv", x, y))))


@rule(Op("Round", Any("x")))
def keep_integers_unrounded(rw: Rewriter, x: Value) -> Value | None:
    return None if x.dtype in types.FLOATS else x


@rule(Op(_WITH_ZERO_CASE, name="node"))
def select_the_zero_case(rw: Rewriter, node: Node) -> Value:
    x, y = node.inputs
    if function := _WITH_ZERO_CASE[node.op]:
        y = rw.op(function, y)
    is_zero = rw.op("Equal", y if node.op == "MulNoNan" else x, 0)
    return rw.op("SelectV2", is_zero, 0, rw.op("RealDiv" if node.op == "Xdivy" else "Mul", x, y))


@rule(Op("Log1p", Any("x")))
def log1p_through_log(rw: Rewriter, x: Value) -> Value:
    """A series near zero, where the sum would round `x` away."""
    return near_zero(rw, x, (1, -1 / 2, 1 / 3, -1 / 4), rw.op("Log", rw.op("AddV2", x, 1)))


@rule(Op("Expm1", Any("x")))
def expm1_through_exp(rw: Rewriter, x: Value) -> Value:
    return near_zero(rw, x, (1, 1 / 2, 1 / 6, 1 / 24), rw.op("Sub", rw.op("Exp", x), 1))


def near_zero(rw: Rewriter, x: Value, factors: tuple[float, ...], elsewhere: Value) -> Value:
    """The series holds up to where its error meets the rounding of the other form."""
    is_near = rw.op("Less", rw.op("Abs", x), 1e-3 if x.dtype == "float64" else 0.05)
    return rw.op("SelectV2", is_near, polynomial(rw, x, [*factors[::-1], 0]), elsewhere)


@rule(Op("Softplus", Any("x")))
def softplus_without_overflow(rw: Rewriter, x: Value) -> Value:
    tail = rw.op("Exp", rw.op("Neg", rw.op("Abs", x)))
    return rw.op("AddV2", rw.op("Relu", x), rw.op("Log1p", tail))


@rule(Op("Rsqrt", Any("x")))
def rsqrt_of_zero(rw: Rewriter, x: Value) -> Value | None:
    """XNNPACK gives NaN for zero. A norm's epsilon keeps its operand away from there."""
    if x.node.op in ("Add", "AddV2", "Maximum"):
        known = (rw.fact(value).small for value in x.node.inputs)
        if any(epsilon is not None and (epsilon > 0).all() for epsilon in known):
            return None
    return rw.op("SelectV2", rw.op("Equal", x, 0), rw.op("RealDiv", 1, x), rw.op("Rsqrt", x))


@rule(Op(op_kinds.REDUCTIONS - {"EuclideanNorm"}, Any("x"), Any("axes")))
def reduce_no_axis(rw: Rewriter, x: Value, axes: Value) -> Value | None:
    """In ONNX, no axes mean all."""
    return x if rw.shape(axes) == (0,) else None


@rule(Op("Sum", Any("x"), Any("axes"), name="node"))
def sum_int64_in_halves(rw: Rewriter, node: Node, x: Value, axes: Value) -> Value | None:
    """ONNX Runtime adds them as doubles."""
    if x.dtype != "int64" or x.node.op == "Cast":
        return None
    high = rw.op("TruncateDiv", x, 2**32)
    low = rw.op("Sub", x, rw.op("Mul", high, 2**32))
    high, low = (rw.like(node, [half, axes]).output() for half in (high, low))
    return rw.op("AddV2", rw.op("Mul", high, 2**32), low)


@rule(Op("Cumprod", Any("x"), Any("axis"), name="node"))
def count_axis_from_the_front(rw: Rewriter, node: Node, x: Value, axis: Value) -> Value | None:
    known = rw.constant(axis)
    if known is None or known >= 0:
        return None
    return rw.like(node, [x, rw.const(known + rw.rank(x), axis.dtype)]).output()


@rule(Op(["ArgMax", "ArgMin"], Any("x"), Any("axis"), name="node"))
def rank_booleans_as_integers(rw: Rewriter, node: Node, x: Value, axis: Value) -> Value | None:
    if x.dtype != "bool":
        return None
    return rw.like(node, [rw.cast(x, "int32"), axis], T="int32").output()


@rule(Op("SparseSoftmaxCrossEntropyWithLogits", Any("logits"), Any("labels")))
def cross_entropy_through_logs(rw: Rewriter, logits: Value, labels: Value) -> list[Value]:
    """The logarithm of a probability that has underflowed is infinite."""
    logs = rw.op("LogSoftmax", logits)
    classes = rw.cast(count_to(rw, rw.size_of(logits, 1)), labels.dtype or "")
    is_label = rw.op("Equal", rw.op("ExpandDims", labels, 1), classes)
    loss = rw.op("Sum", rw.op("SelectV2", is_label, rw.op("Neg", logs), 0), 1)
    return [loss, rw.op("Sub", rw.op("Exp", logs), rw.cast(is_label, logits.dtype or ""))]
