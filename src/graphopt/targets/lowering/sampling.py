"""Resizing with a filter, which `tf.image.resize` uses for antialiasing and for Lanczos."""

import math
from collections.abc import Callable
from functools import partial

from graphopt.ir import Node, Value
from graphopt.rewriting import Any, Op, Rewriter, rule
from graphopt.rewriting.building import polynomial
from graphopt.targets.lowering.formulas import clipped, count_to
from graphopt.targets.lowering.resizing import weighted

_LEAST_TOTAL = 1e-35


def _lanczos(rw: Rewriter, x: Value, radius: float) -> Value:
    angle = rw.op("Mul", rw.op("Maximum", x, 1e-3), math.pi)
    waves = rw.op("Mul", rw.op("Sin", angle), rw.op("Sin", rw.op("Mul", angle, 1 / radius)))
    return rw.op("RealDiv", rw.op("Mul", waves, radius), rw.op("Square", angle))


def _gaussian(rw: Rewriter, x: Value, radius: float) -> Value:
    return rw.op("Exp", rw.op("Mul", rw.op("Square", x), -4.5 / radius**2))


def _box(rw: Rewriter, x: Value, _: float) -> Value:
    return rw.op("Mul", rw.op("AddV2", rw.op("Sign", rw.op("Sub", 0.5, x)), 1), 0.5)


def _triangle(rw: Rewriter, x: Value, _: float) -> Value:
    return rw.op("Sub", 1, x)


def _cubic(near: list[float], far: list[float], rw: Rewriter, x: Value, _: float) -> Value:
    return rw.op("SelectV2", rw.op("Less", x, 1), polynomial(rw, x, near), polynomial(rw, x, far))


# The radius of each, and its value at a distance within that.
_FILTERS: dict[str, tuple[float, Callable[[Rewriter, Value, float], Value]]] = {
    **{f"lanczos{radius}": (radius, _lanczos) for radius in (1, 3, 5)},
    "gaussian": (1.5, _gaussian),
    "box": (1, _box),
    "triangle": (1, _triangle),
    "keyscubic": (2, partial(_cubic, [1.5, -2.5, 0, 1], [-0.5, 2.5, -4, 2])),
    "mitchellcubic": (2, partial(_cubic, [7 / 6, -2, 0, 8 / 9], [-7 / 18, 2, -10 / 3, 16 / 9])),
}


@rule(Op("ScaleAndTranslate", Any("x"), name="node"))
def sample_by_gathering(rw: Rewriter, node: Node, x: Value) -> Value:
    name = node.attr("kernel_type").lower()
    radius, kernel = rw.known(_FILTERS.get(name), f"there is no filter named {name}")
    x = rw.cast(x, "float32")
    for axis in (1, 2):
        count, scale, shift = (rw.op("GatherV2", each, axis - 1, 0) for each in node.inputs[1:])
        length = rw.cast(rw.size_of(node.inputs[0], axis), "float32")
        step = rw.op("RealDiv", 1, scale)
        width = rw.op("Maximum", step, 1) if node.attr("antialias") else rw.const(1.0)
        reach = rw.op("Mul", width, radius)
        centres = rw.op("AddV2", rw.cast(count_to(rw, count), "float32"), 0.5)
        places = rw.op("Sub", rw.op("Mul", centres, step), rw.op("Mul", step, shift))
        places = rw.op("ExpandDims", places, 1)
        taps = rw.op("AddV2", rw.cast(rw.op("Floor", rw.op("Mul", reach, 2)), "int32"), 1)
        first = rw.op("Ceil", rw.op("Sub", rw.op("Sub", places, reach), 0.5))
        pixels = rw.op("AddV2", first, rw.cast(count_to(rw, taps), "float32"))
        offsets = rw.op("Sub", rw.op("AddV2", pixels, 0.5), places)
        distance = rw.op("Abs", rw.op("Mul", offsets, rw.op("RealDiv", 1, width)))
        inside = clipped(rw, pixels, 0, rw.op("Sub", length, 1))
        counts = rw.op(
            "LogicalAnd", rw.op("Equal", inside, pixels), rw.op("Less", distance, radius)
        )
        is_seen = rw.op("Equal", clipped(rw, places, 0, length), places)
        weights = rw.op(
            "SelectV2", rw.op("LogicalAnd", counts, is_seen), kernel(rw, distance, radius), 0
        )
        total = rw.op("Sum", weights, rw.const(1), keep_dims=True)
        total = rw.op("SelectV2", rw.op("Greater", rw.op("Abs", total), _LEAST_TOTAL), total, 1)
        x = weighted(rw, x, axis, rw.cast(inside, "int32"), rw.op("RealDiv", weights, total))
    return x
