"""Other spellings of the ops that TFLite lacks, gets wrong or runs slowly."""

import math

from graphopt.analysis import op_kinds
from graphopt.ir import Node, Value, types
from graphopt.rewriting import Any, Op, PassContext, Place, Rewriter, register_pass, rule
from graphopt.rewriting.building import Builder, polynomial
from graphopt.rewriting.recognisers.gelu import gelus_around
from graphopt.targets.lowering import (
    arithmetic,
    indexing,
    missing_values,
    scattering,
    suppression,
    windows,
)
from graphopt.targets.lowering.applying import COMMON_RULES, lower, widen_halves
from graphopt.targets.lowering.quantising import KeepRanges, is_trained_range
from graphopt.targets.tflite.centring import centre_apart

TFLITE_FORMS = "tflite-forms"
_PRODUCT_ATTRS = (
    "transpose_a",
    "transpose_b",
    "strides",
    "padding",
    "explicit_paddings",
    "dilations",
)
# Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7 of erf.
_ERF_SCALE = 0.3275911
_ERF_SLOPE = 2 / math.sqrt(math.pi)
_ERF_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


@rule(Op("TensorScatterUpdate", Any("x"), Any("indices"), Any("update")))
def update_one_row(rw: Rewriter, x: Value, indices: Value, update: Value) -> Value | None:
    """The converter would scatter into two tensors of zeros, and then blend those."""
    if rw.shape(indices) != (1, 1) or rw.shape(x) is None:
        return None
    row = rw.reshape(rw.cast(indices, "int32"), [1])
    starts = rw.op("Pad", row, rw.const([[0, rw.rank(x) - 1]]))
    return rw.op("XlaDynamicUpdateSlice", x, update, starts)


@rule(Op("Erf", Any("x")))
def erf_as_series(rw: Rewriter, x: Value) -> Value | None:
    """TFLite has GELU, but no Erf by itself."""
    if x.dtype != "float32" or any(g.is_standard for g in gelus_around(rw.scope, rw.root)):
        return None
    t = rw.op("RealDiv", 1, rw.op("AddV2", 1, rw.op("Mul", _ERF_SCALE, rw.op("Abs", x))))
    series = polynomial(rw, t, [*_ERF_SERIES, 0])
    tail = rw.op("Mul", series, rw.op("Exp", rw.op("Neg", rw.op("Square", x))))
    far = rw.op("Mul", rw.op("Sign", x), rw.op("Sub", 1, tail))
    return arithmetic.near_zero(rw, x, (_ERF_SLOPE, 0, -_ERF_SLOPE / 3), far)


@rule(Op("Mul", Any("x"), Any("factor")))
def zeros_of_dynamic_shape(rw: Rewriter, x: Value, factor: Value) -> Value | None:
    """The converter folds this product into a constant, even where its shape is not known."""
    if rw.fact(factor).scalar != 0 or types.element_count(rw.shape(x)) is not None:
        return None
    if x.dtype == "float32":
        return rw.op("Sub", x, x)  # As the product, it keeps a NaN.
    return rw.op("Fill", rw.op("Shape", x), factor)


@rule(Op("RealDiv", Any("x"), Any("divisor")))
def divide_exactly(rw: Rewriter, x: Value, divisor: Value) -> Value | None:
    """The converter multiplies by a constant's reciprocal, which moves ties and pixel edges."""
    if not rw.is_weight(divisor):
        return None
    if rw.is_weight(x):
        return rw.const(rw.weight(rw.root.output()))
    return rw.op("RealDiv", x, rw.op("Maximum", divisor, rw.op("Minimum", x, divisor)))


@rule(Op(["_FusedMatMul", "_FusedConv2D"], name="node"), checked=False)
def take_fusion_apart(rw: Rewriter, node: Node) -> Value:
    """Graphs that Grappler has optimised hold these."""
    first, *activations = node.attr("fused_ops")
    is_plain = first == "BiasAdd" and set(activations) <= op_kinds.FUSED_ACTIVATIONS
    rw.require(is_plain, f"it fuses {', '.join(node.attr('fused_ops'))}")
    rw.require(node.attr("data_format", "NHWC") == "NHWC", "the channels come first")
    own = {name: node.attrs[name] for name in _PRODUCT_ATTRS if name in node.attrs}
    result = rw.op(node.op.removeprefix("_Fused"), *node.inputs[:2], **own)
    result = rw.op("BiasAdd", result, node.inputs[2])
    for op in activations:
        result = rw.op(
            op, result, **({"alpha": node.attr("leakyrelu_alpha")} if op == "LeakyRelu" else {})
        )
    return result


def _restate_shapes(context: PassContext) -> None:
    """The converter forgets even the rank of a result whose shape differs between the branches."""
    with context.editing():
        for node in (node for graph in context.graphs for node in graph.find(*op_kinds.BRANCHES)):
            scope, build = context.facts.scope(node.graph), Builder(node)
            for value, *arms in zip(
                node.outputs, *(s.results for s in scope.enter(node)), strict=True
            ):
                shape, uses = scope.shape(value), node.graph.uses(value)
                if shape and uses and len({fact.shape for fact in arms}) > 1:
                    sizes = [
                        build.size_of(value, a) if n is None else n for a, n in enumerate(shape)
                    ]
                    shaped = build.reshape(value, sizes)
                    for reader, slot in uses:
                        node.graph.set_input(reader, slot, shaped)


_RULES = [
    take_fusion_apart,
    zeros_of_dynamic_shape,
    update_one_row,
    erf_as_series,
    centre_apart,
    *COMMON_RULES,
    arithmetic.floor_float_quotient,
    arithmetic.truncate_remainder,
    arithmetic.truncate_integer_quotient,
    arithmetic.softplus_without_overflow,
    arithmetic.rsqrt_of_zero,
    suppression.cut_the_padding_off_a_selection,
    indexing.slice_nothing,
    scattering.update_by_gathering,
    scattering.sum_segments_with_gaps,
    scattering.count_by_comparing,
    windows.pool_volumes_by_planes,
    suppression.suppress_class_by_class,
]
_MISSING_VALUE_RULES = [
    missing_values.reduce_to_nan,
    missing_values.bound_to_nan,
    missing_values.keep_nan_and_infinity,
    missing_values.negate_apart,
]


@register_pass(TFLITE_FORMS, use="inference", place=Place("finish"))
def tflite_forms(context: PassContext, *, keep_ranges: KeepRanges = False) -> None:
    """Spell out the ops that TFLite lacks, gets wrong or runs slowly, in its built-in ops."""
    widen_halves(context, {"float16", "bfloat16"})
    # Grappler treats the model's own divisions as the converter does.
    own = {node for graph in context.graphs for node in graph.find("RealDiv")}
    lower(context, [arithmetic.select_the_zero_case])  # It lays bare the Log inside Xlogy.
    missing_values.keep_missing_values(context, _MISSING_VALUE_RULES)
    lower(context, _RULES, lambda node: not (keep_ranges and is_trained_range(node)))
    lower(context, [divide_exactly], lambda node: node not in own)
    _restate_shapes(context)
