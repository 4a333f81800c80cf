"""StableHLO spells out what TensorFlow has one op for. This puts each such op together again."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.evaluate import evaluate
from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import post_order
from graphopt.rewriting import Any, Op, Rewriter
from graphopt.rewriting.patterns import bindings

Idiom = Callable[..., Value | None]
_IDIOMS: dict[str, list[tuple[Op, Idiom]]] = {}
_MAX_FORMULA_NODES = 256


def usual_form(rw: Rewriter, node: Node) -> Value:
    for pattern, idiom in _IDIOMS.get(node.op, ()):
        for parts in bindings(pattern, node.output()):
            if (found := idiom(rw, **parts)) is not None:
                return found
    return node.output()


def _idiom(pattern: Op) -> Callable[[Idiom], Idiom]:
    def enter(idiom: Idiom) -> Idiom:
        for op in pattern.ops:
            _IDIOMS.setdefault(op, []).append((pattern, idiom))
        return idiom

    return enter


def _number(rw: Rewriter, value: Value) -> float | None:
    return rw.fact(value).scalar if value.node.op == "Const" else None


@_idiom(
    Op(
        ["AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum"],
        Any("x"),
        Any("other"),
        name="node",
    )
)
def _idle_operand(rw: Rewriter, node: Node, x: Value, other: Value) -> Value | None:
    neutral = {"Mul": 1, "RealDiv": 1, "Maximum": -math.inf, "Minimum": math.inf}.get(node.op, 0)
    # Adding zero turns -0 into 0, which a division can tell.
    keeps_sign = node.op != "AddV2" or "int" in (x.dtype or "")
    return x if _number(rw, other) == neutral and keeps_sign else None


@_idiom(Op("Sub", Any("zero"), Any("x")))
def _unsigned_negative(rw: Rewriter, zero: Value, x: Value) -> Value | None:
    """Grappler would write Neg, which takes no unsigned type."""
    known = rw.constant(zero) if (x.dtype or "").startswith("u") else None
    if known is None or known.any():
        return None
    return rw.op("Mul", x, np.full_like(known, np.iinfo(known.dtype).max))


@_idiom(Op("Maximum", Any("x"), Any("zero"), name="node"))
def _relu(rw: Rewriter, node: Node, x: Value, zero: Value) -> Value | None:
    if x.dtype not in types.FLOATS or _number(rw, zero) != 0 or x.node.op == "Const":
        return None
    if (rw.shape(x) or (1,))[-1] != 1:
        return rw.op("Relu", x)
    # Such as a variance that rounding has made negative.
    return None if node.inputs[0] == x else rw.op("Maximum", x, zero)


@_idiom(Op("Minimum", Op("Relu", Any("x")), Any("limit")))
def _relu6(rw: Rewriter, x: Value, limit: Value) -> Value | None:
    return rw.op("Relu6", x) if _number(rw, limit) == 6 else None


@_idiom(
    Op(
        "SelectV2",
        Op("GreaterEqual", Any("x"), Any("zero")),
        Any("x"),
        Op("Mul", Any("x"), Any("c")),
    )
)
def _leaky_relu(rw: Rewriter, x: Value, zero: Value, c: Value) -> Value | None:
    slope = _number(rw, c)
    fits = x.dtype == "float32" and _number(rw, zero) == 0 and slope and 0 < slope < 1
    return rw.op("LeakyRelu", x, alpha=slope) if fits else None


@_idiom(Op("Mul", Any("x"), Any("x")))
def _square(rw: Rewriter, x: Value) -> Value | None:
    if x.dtype not in types.FLOATS:
        return None
    return rw.op("SquaredDifference", *x.node.inputs) if x.node.op == "Sub" else rw.op("Square", x)


@_idiom(Op("RealDiv", Op("Sum", Any("x"), Any("axes"), name="total"), Any("count")))
def _mean(rw: Rewriter, total: Node, x: Value, axes: Value, count: Value) -> Value | None:
    shape, listed = rw.shape(x), rw.fact(axes).listed
    if x.dtype not in types.PRECISE_FLOATS or shape is None or not listed:
        return None
    summed = types.element_count(tuple(shape[axis] for axis in listed))
    is_mean = summed and summed == _number(rw, count)
    return rw.op("Mean", x, axes, **total.pick("keep_dims")) if is_mean else None


@_idiom(Op("RealDiv", Op("Mul", Op("AvgPool", name="pool"), Any("count")), Any("count")))
def _average_pool(rw: Rewriter, pool: Node, count: Value) -> Value | None:
    return pool.output() if _number(rw, count) == math.prod(pool.attr("ksize")) else None


_SHIFTED = Op("Sub", Any("x"), Op("Max", Any("x"), Any("axes"), name="top"))
_TOTAL = Op("Sum", Op("Exp", _SHIFTED), Any("axes"), name="total")


@_idiom(Op("RealDiv", Op("Exp", _SHIFTED), _TOTAL, name="node"))
@_idiom(Op("Sub", _SHIFTED, Op("Log", _TOTAL), name="node"))
def _softmax(
    rw: Rewriter, node: Node, x: Value, axes: Value, top: Node, total: Node
) -> Value | None:
    is_last = rw.fact(axes).listed == [rw.rank(x) - 1]
    if not (
        is_last and x.dtype in types.FLOATS and top.attr("keep_dims") and total.attr("keep_dims")
    ):
        return None
    return rw.op("LogSoftmax" if node.op == "Sub" else "Softmax", x)


@_idiom(Op("AddV2", Op(op_kinds.ALL_CONVOLUTIONS | op_kinds.MATMULS, name="product"), Any("bias")))
def _bias(rw: Rewriter, product: Node, bias: Value) -> Value | None:
    shape = rw.shape(product.output()) or ()
    fits = len(shape) > 1 and shape[-1] and rw.shape(bias) == shape[-1:]
    return rw.op("BiasAdd", product.output(), bias) if fits else None


@_idiom(Op("Squeeze", Op(op_kinds.REDUCTIONS, Any("x"), Any("axes"), name="inner"), name="node"))
def _reduction(rw: Rewriter, node: Node, inner: Node, x: Value, axes: Value) -> Value | None:
    undoes = inner.attr("keep_dims") and node.attr("squeeze_dims") == rw.fact(axes).listed
    return rw.op(inner.op, x, axes) if undoes else None


@_idiom(Op("Squeeze", Op("ExpandDims", Any("x"), Any("axis")), name="node"))
def _idle_axis(rw: Rewriter, node: Node, x: Value, axis: Value) -> Value | None:
    return x if node.attr("squeeze_dims") == rw.fact(axis).listed else None


@_idiom(Op(op_kinds.RESHAPES, Op(op_kinds.RESHAPES, Any("x")), name="node"))
def _one_reshape(rw: Rewriter, node: Node, x: Value) -> Value | None:
    shape = rw.shape(node.output())
    if shape is None or None in shape:
        return None
    return x if shape == rw.shape(x) else rw.op("Reshape", x, rw.const(shape, "int32"))


class _Function(NamedTuple):
    op: str
    outline: Op
    """It only finds the argument. The values on a grid decide."""
    exact: Callable[[float], float]


_X = Any("x")
_CLIPPED = Op("Minimum", Op("Maximum", _X, Op("Const")), Op("Const"))
_FUNCTIONS = [
    _Function(
        "Sigmoid",
        Op("RealDiv", Op("Const"), Op("AddV2", Op("Const"), Op("Exp", Op("Neg", _X)))),
        lambda x: math.exp(min(x, 0)) / (1 + math.exp(-abs(x))),
    ),
    _Function("Erfc", Op("SelectV2", Op("Less", Op("Abs", _X)), Op("Sub")), math.erfc),
    _Function("Erf", Op("RealDiv", Op("Mul", _CLIPPED, Op("AddV2")), Op("AddV2")), math.erf),
    _Function(
        "Elu",
        Op("SelectV2", Op("Greater", _X), _X, Op("Expm1")),
        lambda x: x if x > 0 else math.expm1(x),
    ),
    _Function(
        "Softplus",
        Op("SelectV2", Op("NotEqual"), Any(), Op("AddV2", Op("Relu", _X), Op("Log1p"))),
        lambda x: max(x, 0) + math.log1p(math.exp(-abs(x))),
    ),
]
_MAGNITUDES = np.concatenate([np.linspace(0, 8, 257), np.geomspace(1e-12, 1e12, 97)])
_GRID = np.concatenate([-_MAGNITUDES, _MAGNITUDES])
# XLA's polynomials come this near to the functions that they stand for.
_TOLERANCES = {"float32": 2e-5, "float64": 1e-12}


def _as_function(function: _Function) -> Idiom:
    def idiom(rw: Rewriter, end: Node, x: Value) -> Value | None:
        if x.dtype not in _TOLERANCES:
            return None
        grid = _GRID.astype(x.dtype)
        found = _values_on(rw, grid, x, end)
        exact = [function.exact(point) for point in grid.tolist()]
        fits = found is not None and np.allclose(found, exact, _TOLERANCES[x.dtype], 1e-30)
        return rw.op(function.op, x) if fits else None

    return idiom


def _values_on(rw: Rewriter, grid: np.ndarray, x: Value, end: Node) -> np.ndarray | None:
    """None unless `end` is elementwise arithmetic on `x` and on scalar constants."""
    seen: set[Value] = set()

    def operands(value: Value) -> list[Value]:
        seen.add(value)
        goes_on = value != x and value.node.op in op_kinds.ELEMENTWISE
        return value.node.inputs if goes_on and len(seen) < _MAX_FORMULA_NODES else []

    arrays = {x: grid}
    for value in post_order([end.output()], operands, {x}):
        node = value.node
        if (number := _number(rw, value)) is not None:
            arrays[value] = np.array(number, types.numpy_dtype(node.attr("dtype")))
            continue
        is_ready = node.op in op_kinds.ELEMENTWISE and all(v in arrays for v in node.inputs)
        if not is_ready or not (found := evaluate(node, [arrays[v] for v in node.inputs])):
            return None
        arrays[value] = found[0]
    return arrays[end.output()]


for _function in _FUNCTIONS:
    _outline = _function.outline
    _idiom(Op(_outline.ops, *_outline.inputs, name="end"))(_as_function(_function))
