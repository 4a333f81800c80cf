"""Arithmetic, logic and conversions. Where TensorFlow raises or leaves it open, XLA's answer."""

from collections.abc import Callable
from functools import partial

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.ir import Value, types
from graphopt.passes.no_xla.stablehlo.folding import entries_of
from graphopt.passes.no_xla.stablehlo.module import Operation
from graphopt.passes.no_xla.stablehlo.tensors import Tensor
from graphopt.passes.no_xla.stablehlo.translator import ON_ELEMENTS, Translator, translates

_PLAIN = {
    "add": "AddV2",
    "and": "BitwiseAnd",
    "atan2": "Atan2",
    "ceil": "Ceil",
    "cosine": "Cos",
    "exponential": "Exp",
    "exponential_minus_one": "Expm1",
    "floor": "Floor",
    "is_finite": "IsFinite",
    "log": "Log",
    "log_plus_one": "Log1p",
    "logistic": "Sigmoid",
    "maximum": "Maximum",
    "minimum": "Minimum",
    "multiply": "Mul",
    "not": "Invert",
    "or": "BitwiseOr",
    "round_nearest_even": "Round",
    "rsqrt": "Rsqrt",
    "sine": "Sin",
    "sqrt": "Sqrt",
    "subtract": "Sub",
    "tan": "Tan",
    "tanh": "Tanh",
    "xor": "BitwiseXor",
}
_LOGICAL = op_kinds.by_op(
    {
        "LogicalOr": "add maximum or",
        "LogicalAnd": "multiply minimum and",
        "NotEqual": "xor",
        "LogicalNot": "not",
    }
)
_COMPARISONS = {
    "EQ": "Equal",
    "NE": "NotEqual",
    "GE": "GreaterEqual",
    "GT": "Greater",
    "LE": "LessEqual",
    "LT": "Less",
}
_HALVES = {(5, 10): "float16", (8, 7): "bfloat16", (8, 23): "float32", (11, 52): "float64"}

Formula = Callable[..., Value]


def tensorflow_op(name: str, dtype: str) -> str | None:
    """The op that does just what that operation does."""
    return (_LOGICAL if dtype == "bool" else _PLAIN).get(name)


def _elementwise(names: str) -> Callable[[Formula], Formula]:
    """For a function of the Translator, the Operation and a Value for each operand."""

    def enter(formula: Formula) -> Formula:
        translates(names)(lambda w, op, *operands: w.mapped(partial(formula, w, op), *operands))
        ON_ELEMENTS.update(names.split())
        return formula

    return enter


def _is_integer(x: Value) -> bool:
    return "int" in (x.dtype or "")


def _is_unsigned(x: Value) -> bool:
    return (x.dtype or "").startswith("u")


def _bits(x: Value) -> int:
    return 8 * types.item_bytes(x.dtype or "invalid")


@_elementwise(" ".join(_PLAIN))
def _plain(w: Translator, op: Operation, *operands: Value) -> Value:
    name = tensorflow_op(op.name, operands[0].dtype or "")
    return w.op(w.known(name, "it does not take bool"), *operands)


@_elementwise("negate")
def _negate(w: Translator, _: Operation, x: Value) -> Value:
    return w.op("Sub", 0, x) if _is_unsigned(x) else w.op("Neg", x)


@_elementwise("abs")
def _abs(w: Translator, op: Operation, x: Value) -> Value:
    if "complex" in (x.dtype or ""):
        return w.op("ComplexAbs", x, Tout=op.results[0].type)
    return x if _is_unsigned(x) else w.op("Abs", x)


@_elementwise("sign")
def _sign(w: Translator, _: Operation, x: Value) -> Value:
    """A zero keeps its sign."""
    sign = w.op("Sign", x)
    return sign if _is_integer(x) else w.op("SelectV2", w.op("Equal", x, 0), x, sign)


@_elementwise("cbrt")
def _cube_root(w: Translator, op: Operation, x: Value) -> Value:
    return w.op("Mul", _sign(w, op, x), w.op("Pow", w.op("Abs", x), 1 / 3))


@_elementwise("round_nearest_afz")
def _round_away(w: Translator, op: Operation, x: Value) -> Value:
    """Adding a half first would round the number just below it up."""
    size = w.op("Abs", x)
    whole = w.op("Floor", size)
    is_up = w.op("GreaterEqual", w.op("Sub", size, whole), 0.5)
    return w.op("Mul", _sign(w, op, x), w.op("SelectV2", is_up, w.op("AddV2", whole, 1), whole))


@_elementwise("divide remainder")
def _divide(w: Translator, op: Operation, x: Value, y: Value) -> Value:
    divides = op.name == "divide"
    if not _is_integer(x):
        return w.op("RealDiv" if divides else "TruncateMod", x, y)
    name, known = "TruncateDiv" if divides else "TruncateMod", w.constant(y)
    if known is not None and (known > 0).all():
        return _truncated(w, name, x, y)
    # TensorFlow raises for a zero, and the processor for the lowest number over -1.
    is_zero = is_odd = w.op("Equal", y, 0)
    if not _is_unsigned(x):
        is_odd = w.op("LogicalOr", is_zero, w.op("Equal", y, -1))
    result = _truncated(w, name, x, w.op("SelectV2", is_odd, 1, y))
    if divides and not _is_unsigned(x):
        result = w.op("SelectV2", is_odd, w.op("Neg", result), result)
    return w.op("SelectV2", is_zero, np.array(-1).astype(x.dtype) if divides else x, result)


def _truncated(w: Translator, name: str, x: Value, y: Value) -> Value:
    if _is_unsigned(x):
        return w.op("FloorDiv" if name == "TruncateDiv" else "FloorMod", x, y)
    return w.op(name, x, y)


@_elementwise("power")
def _power(w: Translator, _: Operation, x: Value, y: Value) -> Value:
    if not _is_integer(x) or _is_unsigned(x):
        return w.op("Pow", x, y)
    is_negative = w.op("Less", y, 0)
    result = w.op("Pow", x, w.op("SelectV2", is_negative, w.op("FloorMod", y, 2), y))
    is_lost = w.op("LogicalAnd", is_negative, w.op("NotEqual", w.op("Abs", x), 1))
    return w.op("SelectV2", is_lost, 0, result)


@_elementwise("shift_left shift_right_logical shift_right_arithmetic")
def _shift(w: Translator, op: Operation, x: Value, amount: Value) -> Value:
    """An amount outside the type's width shifts every bit out."""
    bits, fills = _bits(x), op.name == "shift_right_arithmetic"
    dtype = (x.dtype or "") if op.name == "shift_left" else f"{'' if fills else 'u'}int{bits}"
    unsigned = w.cast(amount, f"uint{bits}")
    inside = w.cast(w.op("Minimum", unsigned, bits - 1), dtype)
    result = w.op(
        "LeftShift" if op.name == "shift_left" else "RightShift", w.cast(x, dtype), inside
    )
    fits = w.op("Less", unsigned, bits)
    if not fills and not ((known := w.constant(fits)) is not None and known.all()):
        result = w.op("SelectV2", fits, result, 0)
    return w.cast(result, x.dtype or dtype)


@_elementwise("popcnt")
def _count_bits(w: Translator, op: Operation, x: Value) -> Value:
    return w.cast(w.op("PopulationCount", x), op.results[0].type)


@_elementwise("clamp")
def _clamp(w: Translator, _: Operation, low: Value, x: Value, high: Value) -> Value:
    return w.op("Minimum", w.op("Maximum", x, low), high)


@_elementwise("complex")
def _complex(w: Translator, op: Operation, real: Value, imaginary: Value) -> Value:
    return w.op("Complex", real, imaginary, Tout=op.results[0].type)


@_elementwise("real imag")
def _part(w: Translator, op: Operation, x: Value) -> Value:
    if "complex" in (x.dtype or ""):
        return w.op(op.name.title(), x, Tout=op.results[0].type)
    return x if op.name == "real" else w.op("ZerosLike", x)


@_elementwise("reduce_precision")
def _reduce_precision(w: Translator, op: Operation, x: Value) -> Value:
    dtype = _HALVES.get((op.attrs["exponent_bits"], op.attrs["mantissa_bits"]))
    narrow = w.cast(x, w.known(dtype, "TensorFlow has no type of that precision"))
    if narrow.dtype == "float16" != x.dtype:  # XLA leaves no number below the normal ones.
        is_tiny = w.op("Less", w.op("Abs", narrow), float(np.finfo(np.float16).tiny))
        narrow = w.op("SelectV2", is_tiny, w.op("Mul", narrow, 0), narrow)
    return w.cast(narrow, op.results[0].type)


@_elementwise("convert")
def _convert(w: Translator, op: Operation, x: Value) -> Value:
    dtype = op.results[0].type
    if dtype == "bool" and x.dtype != "bool":
        return w.op("NotEqual", x, 0)
    if "int" not in dtype or _is_integer(x) or x.dtype == "bool":
        return w.cast(x, dtype)
    # A number out of range saturates, and NaN is 0.
    wide = "float64" if x.dtype in ("float64", "complex128") else "float32"
    x, limits = w.cast(x, wide), np.iinfo(dtype)
    beyond = np.array(limits.max + 1.0, wide)
    highest = np.nextafter(beyond, np.zeros_like(beyond))
    inside = w.op("Minimum", w.op("Maximum", x, float(limits.min) - 0.5), highest)
    result = w.cast(w.op("SelectV2", w.op("Equal", x, x), inside, 0), dtype)
    if int(highest) == limits.max:
        return result
    return w.op("SelectV2", w.op("GreaterEqual", x, beyond), np.array(limits.max, dtype), result)


@translates("bitcast_convert")
def _bitcast(w: Translator, op: Operation, x: Tensor) -> Tensor | Value:
    dtype = op.results[0].type
    if len(op.results[0].shape) != x.rank:
        return w.op("Bitcast", w.full(x), type=dtype)
    if "int" in dtype and "int" in x.dtype:
        return w.cast_to(dtype, x)
    return w.mapped(lambda value: w.op("Bitcast", value, type=dtype), x)


@translates("select")
def _select(
    w: Translator, _: Operation, condition: Tensor, first: Tensor, second: Tensor
) -> Tensor:
    value = condition.value
    known = w.fact(value).small if value and value.node.op == "Const" else None
    if known is not None and known.all() == known.any():
        return first if known.all() else second
    return w.mapped(partial(w.op, "SelectV2"), condition, first, second)


@translates("compare")
def _compare(w: Translator, op: Operation, first: Tensor, second: Tensor) -> Tensor:
    direction = op.attrs["comparison_direction"]
    if op.attrs.get("compare_type") == "TOTALORDER":
        first, second = (w.mapped(partial(_in_total_order, w), x) for x in (first, second))
    sides = [] if first.rank or w.is_on_elements else [entries_of(w, x) for x in (first, second)]
    amounts = [side.item() for side in sides if side is not None]
    is_provable = len(amounts) == 2 and all(map(w.algebra.is_small, amounts))
    if is_provable and direction not in ("EQ", "NE"):
        larger, smaller = amounts if direction[0] == "G" else amounts[::-1]
        is_strict = direction[1] == "T"
        if w.algebra.at_least(larger, smaller + is_strict):
            return Tensor("bool", (), w.const(True))
        if w.algebra.at_least(smaller, larger + (not is_strict)):
            return Tensor("bool", (), w.const(False))
    result = w.mapped(partial(w.op, _COMPARISONS[direction]), first, second)
    if len(amounts) == 2 and result.value is not None:
        w.comparisons[result.value] = direction, amounts[0], amounts[1]
    return result


def _in_total_order(w: Translator, x: Value) -> Value:
    """Integers that rise with the floats, from negative NaNs to positive ones."""
    dtype = f"int{_bits(x)}"
    bits = w.op("Bitcast", x, type=dtype)
    turned = w.op("BitwiseXor", bits, np.array(np.iinfo(dtype).max, dtype))
    return w.op("SelectV2", w.op("Less", bits, 0), turned, bits)


def total_order_source(key: Value) -> Value | None:
    """The floats of which `key` is the total order."""
    node = key.node
    if node.op != "SelectV2" or node.inputs[1].node.op != "BitwiseXor":
        return None
    bits = node.inputs[2].node
    return bits.inputs[0] if bits.op == "Bitcast" and bits.attr("T") in types.FLOATS else None


ON_ELEMENTS.update(("bitcast_convert", "select", "compare"))
