"""The ops that tf2onnx or ONNX Runtime would get wrong, each with the rule that spells it out."""

from graphopt.rewriting import PassContext, Place, register_pass
from graphopt.targets.lowering import (
    arithmetic,
    images,
    indexing,
    missing_values,
    resizing,
    scattering,
    windows,
)
from graphopt.targets.lowering.applying import COMMON_RULES, lower, widen_halves
from graphopt.targets.lowering.quantising import KeepRanges, is_trained_range
from graphopt.targets.onnx.strings import compare_by_looking_up, refuse_formatting

ONNX_FORMS = "onnx-forms"
_RULES = [
    *COMMON_RULES,
    arithmetic.floor_integer_quotient,
    arithmetic.floor_float_remainder,
    arithmetic.truncate_remainder,
    arithmetic.truncate_float_quotient,
    arithmetic.select_the_zero_case,
    arithmetic.reduce_no_axis,
    arithmetic.sum_int64_in_halves,
    arithmetic.count_axis_from_the_front,
    arithmetic.rank_booleans_as_integers,
    images.patches_by_convolving,
    images.saturate_in_place,
    indexing.size_slice_to_the_end,
    indexing.slice_backwards_by_reversing,
    indexing.size_the_open_piece,
    indexing.one_hot_by_comparing,
    indexing.band_by_selecting,
    resizing.resize_where_the_scale_rounds_down,
    resizing.resize_by_gathering,
    scattering.scatter_by_adding,
    scattering.stitch_by_scattering,
    scattering.index_sparse_by_int64,
    scattering.drop_negative_segments,
    scattering.zero_empty_segments,
    windows.pad_same_apart,
    windows.pad_transposed_apart,
    compare_by_looking_up,
    refuse_formatting,
]
_MISSING_VALUE_RULES = [missing_values.reduce_to_nan, missing_values.pass_over_nan]


@register_pass(ONNX_FORMS, use="inference", place=Place("finish"))
def onnx_forms(context: PassContext, *, keep_ranges: KeepRanges = False) -> None:
    """Spell out the ops that tf2onnx or ONNX Runtime get wrong, in ops that they get right."""
    widen_halves(context, {"bfloat16"})  # tf2onnx would write it as float16.
    missing_values.keep_missing_values(context, _MISSING_VALUE_RULES)
    lower(context, _RULES, lambda node: not (keep_ranges and is_trained_range(node)))
