"""Calls of the module's own functions, and of those that XLA provides."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.ir import Value
from graphopt.passes.no_xla.stablehlo.module import Operation
from graphopt.passes.no_xla.stablehlo.reductions import windowed
from graphopt.passes.no_xla.stablehlo.tensors import Tensor
from graphopt.passes.no_xla.stablehlo.translator import Result, Translation, Translator, translates

# By the name of a custom call or a composite, without its dialect.
_PROVIDED: dict[str, Translation] = {}
_provides = op_kinds.filing_in(_PROVIDED)
_DIALECTS = ("chlo", "mhlo", "stablehlo")


def _name(op: Operation) -> str:
    name = str(op.attrs.get("call_target_name") or op.attrs["name"])
    dialect, _, rest = name.partition(".")
    return rest if dialect in _DIALECTS else name if op.name == "custom_call" else ""


@translates("func.call")
def _call(w: Translator, op: Operation, *operands: Tensor) -> list[Tensor]:
    return w.run(w.functions[op.attrs["callee"]], operands)


@translates("composite")
def _composite(w: Translator, op: Operation, *operands: Tensor) -> Result | Sequence[Result]:
    if _name(op) in _PROVIDED and not any("complex" in x.dtype for x in operands):
        return _PROVIDED[_name(op)](w, op, *operands)
    return w.run(w.functions[op.attrs["decomposition"]], operands)


@translates("custom_call")
def _custom_call(w: Translator, op: Operation, *operands: Tensor) -> Result | Sequence[Result]:
    return w.known(_PROVIDED.get(_name(op)), "TensorFlow has no such op")(w, op, *operands)


@translates("optimization_barrier sdy.sharding_constraint sdy.reshard")
@_provides("Sharding xla.sdy.FuncResultSharding annotate_device_placement LayoutConstraint")
def _annotation(_: Translator, __: Operation, *operands: Tensor) -> Sequence[Tensor]:
    return operands


@_provides("erf erfc acos acosh asin asinh atan atanh cosh sinh tan")
def _function(w: Translator, op: Operation, x: Tensor) -> Tensor:
    return w.mapped(partial(w.op, _name(op).title()), x)


@_provides("top_k topk dynamic_top_k")
def _top_k(w: Translator, op: Operation, x: Tensor, *given: Tensor) -> list[Value]:
    options = op.attrs.get("composite_attributes") or op.attrs.get("mhlo.attributes") or {}
    w.require(options.get("largest", True), "it takes the smallest")
    values, count = w.full(x), w.size(w.listed(given[0])[0]) if given else options["k"]
    if "int" in x.dtype:
        return w.node("TopKV2", values, count).outputs
    # XLA has a NaN above infinity and -0 below 0. A bit cast would tell, but converters lack it.
    keys = w.cast(values, "float64" if x.dtype == "float64" else "float32")
    limits = np.finfo(keys.dtype or "float32")
    is_below = w.op("Equal", w.op("RealDiv", 1, keys), -np.inf)
    bounded = w.op(
        "SelectV2", is_below, -float(limits.tiny), w.op("Minimum", keys, float(limits.max))
    )
    keys = w.op("SelectV2", w.op("NotEqual", keys, keys), np.inf, bounded)
    places = w.node("TopKV2", keys, count).output(1)
    return [w.op("GatherV2", values, places, x.rank - 1, batch_dims=x.rank - 1), places]


@_provides("dynamic_reduce_window")
def _reduce_window(w: Translator, op: Operation, *operands: Tensor) -> Tensor:
    *reduced, window, strides, x_gaps, gaps, pads = operands
    region = w.functions[op.attrs["called_computations"][0]]
    steps = [w.numbers(each) for each in (strides, x_gaps, gaps)]
    return windowed(w, op, region, reduced, w.listed(window), w.listed(pads), steps)


@_provides("shape_assertion")
def _assertion(w: Translator, op: Operation, holds: Tensor, *sizes: Tensor) -> list[Tensor]:
    condition = w.full(holds)
    if w.fact(condition).scalar is not True:
        w.require(w.outer is None, "it is inside a loop or a branch")
        message = w.const(np.array(op.attrs["error_message"].encode(), object))
        w.checks.append(w.node("Assert", condition, [message, *map(w.full, sizes)]))
    direction, first, second = w.comparisons.get(condition, ("", 0, 0))
    if direction == "EQ":
        w.algebra.unite(first, second)
    return []
