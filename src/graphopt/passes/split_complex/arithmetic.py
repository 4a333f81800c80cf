"""Arithmetic and movement, part by part."""

import math
from typing import NamedTuple

from graphopt.analysis import op_kinds
from graphopt.ir import Node, Value
from graphopt.rewriting import Any, Op, Rewriter, rule

_REAL_TYPES = {"complex64": "float32", "complex128": "float64"}
_LINEAR = op_kinds.RESHAPES | op_kinds.ops(
    "Add AddV2 AddN Sub Neg Sum Mean Cumsum BroadcastTo ConcatV2 EnsureShape Fill GatherNd "
    "GatherV2 Identity MirrorPad Pack Pad PadV2 ReverseV2 Roll Select SelectV2 Slice Split SplitV "
    "StopGradient StridedSlice Tile Transpose Unpack ZerosLike"
)
"""They do the same to each part."""


class Parts(NamedTuple):
    real: Value
    imaginary: Value


def is_complex(value: Value) -> bool:
    return value.dtype in _REAL_TYPES


def parts(rw: Rewriter, value: Value) -> Parts:
    if value.node.op == "Complex":
        real, imaginary = value.node.inputs
        if rw.fact(real).sizes is not None and rw.fact(real).sizes == rw.fact(imaginary).sizes:
            return Parts(real, imaginary)
        return Parts(*(_spread(rw, *pair) for pair in ((real, imaginary), (imaginary, real))))
    if (known := rw.constant(value)) is not None:
        return Parts(rw.const(known.real.copy()), rw.const(known.imag.copy()))
    dtype = _REAL_TYPES[value.dtype or ""]
    return Parts(rw.op("Real", value, Tout=dtype), rw.op("Imag", value, Tout=dtype))


def joined(rw: Rewriter, real: Value, imaginary: Value) -> Value:
    return rw.op(
        "Complex", real, imaginary, Tout="complex128" if "64" in str(real.dtype) else "complex64"
    )


def times(rw: Rewriter, x: Parts, y: Parts, op: str = "Mul", **attrs: object) -> Parts:
    def product(first: Value, second: Value) -> Value:
        return rw.op(op, first, second, **attrs)

    return Parts(
        rw.op("Sub", product(x.real, y.real), product(x.imaginary, y.imaginary)),
        rw.op("AddV2", product(x.real, y.imaginary), product(x.imaginary, y.real)),
    )


def _spread(rw: Rewriter, part: Value, other: Value) -> Value:
    """Complex broadcasts its two operands."""
    return part if rw.shape(other) == () else rw.op("AddV2", part, rw.op("ZerosLike", other))


def _conjugate(rw: Rewriter, x: Parts) -> Parts:
    return Parts(x.real, rw.op("Neg", x.imaginary))


def _squared_length(rw: Rewriter, x: Parts) -> Value:
    return rw.op("AddV2", *(rw.op("Square", part) for part in x))


def _angle(rw: Rewriter, x: Parts) -> Value:
    """On the real axis, runtimes differ in the sign of a zero, and so by a whole turn."""
    on_axis = rw.op("Mul", rw.cast(rw.op("Less", x.real, 0), x.real.dtype or ""), math.pi)
    return rw.op("SelectV2", rw.op("Equal", x.imaginary, 0), on_axis, rw.op("Atan2", *x[::-1]))


def _as_real(value: Value) -> Value | None:
    """What it was cast from, if it has no imaginary part."""
    real, zeros = value.node.inputs if value.node.op == "Complex" else (value, value)
    return real if zeros.node.op == "ZerosLike" and zeros.node.inputs == [real] else None


@rule(Op(_LINEAR, name="node"))
def move_each_part(rw: Rewriter, node: Node) -> list[Value] | None:
    if not is_complex(node.output()):
        return None
    dtype = _REAL_TYPES[node.output().dtype or ""]
    types = {name: dtype for name in ("T", "Tparams") if name in node.attrs}
    split = [parts(rw, value) if is_complex(value) else (value, value) for value in node.inputs]
    real, imaginary = (rw.like(node, side, **types).outputs for side in zip(*split, strict=True))
    return [joined(rw, *pair) for pair in zip(real, imaginary, strict=True)]


@rule(Op("Cast", Any("x"), name="node"))
def cast_each_part(rw: Rewriter, node: Node, x: Value) -> Value | None:
    wanted = node.attr("DstT")
    if wanted not in _REAL_TYPES:
        return rw.cast(parts(rw, x).real, wanted) if is_complex(x) and wanted != "bool" else None
    if is_complex(x):
        return joined(rw, *(rw.cast(part, _REAL_TYPES[wanted]) for part in parts(rw, x)))
    real = rw.cast(x, _REAL_TYPES[wanted])
    return joined(rw, real, rw.op("ZerosLike", real))


@rule(
    Op(["Real", "Imag", "ComplexAbs", *op_kinds.SHAPE_QUERIES - {"ShapeN"}], Any("x"), name="node")
)
def read_the_parts(rw: Rewriter, node: Node, x: Value) -> Value | None:
    if x.node.op != "Complex":
        return None
    split = parts(rw, x)
    if node.op == "ComplexAbs":
        return rw.op("Sqrt", _squared_length(rw, split))
    if node.op in op_kinds.SHAPE_QUERIES:
        return rw.like(node, [split.real], T=split.real.dtype).output()
    return rw.op("Identity", split[node.op == "Imag"])


@rule(Op("Angle", Any("x")))
def angle_of_the_parts(rw: Rewriter, x: Value) -> Value:
    return _angle(rw, parts(rw, x))


@rule(Op(["Conj", "ConjugateTranspose", "Exp", "Log", "Square"], Any("x"), name="node"))
def apply_to_the_parts(rw: Rewriter, node: Node, x: Value) -> Value | None:
    if not is_complex(x):
        return None
    split = parts(rw, x)
    if node.op == "Exp":
        length, angle = rw.op("Exp", split.real), split.imaginary
        return joined(rw, *(rw.op("Mul", length, rw.op(op, angle)) for op in ("Cos", "Sin")))
    if node.op == "Log":
        length = rw.op("Mul", rw.op("Log", _squared_length(rw, split)), 0.5)
        return joined(rw, length, _angle(rw, split))
    if node.op == "ConjugateTranspose":
        split = Parts(*(rw.op("Transpose", part, node.inputs[1]) for part in split))
    return joined(rw, *(times(rw, split, split) if node.op == "Square" else _conjugate(rw, split)))


@rule(Op(["Mul", "DivNoNan", *op_kinds.DIVISIONS], name="node"))
def multiply_the_parts(rw: Rewriter, node: Node) -> Value | None:
    x, y = node.inputs
    if not is_complex(x):
        return None
    op = "RealDiv" if node.op == "Div" else node.op
    if op == "Mul" and _as_real(x):
        x, y = y, x
    if (factor := _as_real(y)) is not None:
        return joined(rw, *(rw.op(op, part, factor) for part in parts(rw, x)))
    first, second = parts(rw, x), parts(rw, y)
    if op == "Mul":
        return joined(rw, *times(rw, first, second))
    below = _squared_length(rw, second)
    return joined(
        rw, *(rw.op(op, part, below) for part in times(rw, first, _conjugate(rw, second)))
    )


@rule(Op(op_kinds.PRODUCTS, name="node"))
def multiply_the_matrices(rw: Rewriter, node: Node) -> Value | None:
    if not is_complex(node.output()) or len(node.inputs) != 2:
        return None
    split = [parts(rw, value) for value in node.inputs]
    if node.op == "Einsum":
        terms = [
            rw.op("Einsum", [x, y], **node.pick("equation")) for x in split[0] for y in split[1]
        ]
        return joined(rw, rw.op("Sub", *terms[::3]), rw.op("AddV2", *terms[1:3]))
    flags = node.pick(*op_kinds.transpose_flags(node.op))
    if node.op != "MatMul":  # Their flags ask for the adjoint.
        split = [
            _conjugate(rw, x) if on else x for x, on in zip(split, flags.values(), strict=True)
        ]
    op = "MatMul" if node.op == "MatMul" else "BatchMatMulV2"
    return joined(rw, *times(rw, split[0], split[1], op, **flags))


RULES = [
    move_each_part,
    cast_each_part,
    read_the_parts,
    angle_of_the_parts,
    apply_to_the_parts,
    multiply_the_parts,
    multiply_the_matrices,
]
