"""Sorts. A comparator that only compares keys becomes a stable sort by each, the last first."""

import math
from collections.abc import Sequence
from functools import partial

from graphopt.ir import Value
from graphopt.passes.no_xla.stablehlo.elementwise import total_order_source
from graphopt.passes.no_xla.stablehlo.module import Operation, Region
from graphopt.passes.no_xla.stablehlo.tensors import Tensor
from graphopt.passes.no_xla.stablehlo.translator import Translator, translates
from graphopt.passes.no_xla.variadic import by_first, ranked, sorted_along
from graphopt.rewriting import Any, Op
from graphopt.rewriting.patterns import bindings

_STRICT = Op(["Less", "Greater"], Any("key"), Any("other"), name="test")
_TIED = Op("LogicalAnd", Op("Equal", Any("key"), Any("other")), Any("rest"))
_WITH_TIES = Op("LogicalOr", _STRICT, _TIED)


@translates("sort")
def _sort(w: Translator, op: Operation, *operands: Tensor) -> list[Tensor]:
    values, axis, (region,) = list(map(w.full, operands)), op.attrs.get("dimension", -1), op.regions
    keys = _keys(w, region, values)
    if keys is None:
        values = sorted_along(w, values, axis, partial(ranked, w, partial(w.on_elements, region)))
    pending = [key for key, _ in keys or ()]
    for _, is_falling in reversed(keys or ()):
        last = pending.pop()
        _, *moved = sorted_along(
            w, [last, *pending, *values], axis, partial(by_first, w, is_falling)
        )
        pending, values = moved[: len(pending)], moved[len(pending) :]
    return [w.tensor(value, sizes=operands[0].sizes) for value in values]


def _keys(
    w: Translator, region: Region, values: Sequence[Value]
) -> list[tuple[Value, bool]] | None:
    """Each with whether it falls. Equal work is written once, so equal keys are one Value."""
    twins = [w.node("Identity", value).output() for value in values]

    def tests(left: Sequence[Value], right: Sequence[Value]) -> list[dict]:
        (value,) = w.on_elements(
            region, [v for pair in zip(left, right, strict=True) for v in pair]
        )
        found = []
        while parts := next(bindings(_WITH_TIES, value), None):
            found.append(parts)
            value = parts["rest"]
        return [*found, last] if (last := next(bindings(_STRICT, value), None)) else []

    mixed, plain = tests(values, twins), tests(values, values)
    others = tests(twins, twins)
    if not mixed or not len(mixed) == len(plain) == len(others):
        return None
    keys = []
    for test, own, other in zip(mixed, plain, others, strict=True):
        sides, key = (test["key"], test["other"]), own["key"]
        if key != own["other"] or {*sides} != {key, other["key"]} or key == other["key"]:
            return None
        is_falling = (test["test"].op == "Greater") == (sides[0] == key)
        keys += [(part, is_falling) for part in _plain_keys(w, key)]
    return keys


def _plain_keys(w: Translator, key: Value) -> list[Value]:
    """Without bit casts, which converters lack, where JAX has made all zeros and NaNs alike."""
    floats = total_order_source(key)
    if (
        floats is None
        or floats.node.op != "SelectV2"
        or floats.node.inputs[0].node.op != "NotEqual"
    ):
        return [w.cast(key, "int32") if key.dtype == "bool" else key]
    is_nan = w.op("NotEqual", floats, floats)
    return [w.cast(is_nan, "float32"), w.op("SelectV2", is_nan, math.inf, floats)]
