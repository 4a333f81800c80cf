"""The ops that tf2onnx or ONNX Runtime would get wrong, each with the rule that spells it out."""

from graphopt.porting.lowering import (
    arithmetic,
    images,
    indexing,
    missing_values,
    quantising,
    resizing,
    scattering,
    windows,
)
from graphopt.porting.lowering.applying import lower
from graphopt.rewriting import PassContext

LOWERINGS = [
    arithmetic.floor_integer_quotient,
    arithmetic.floor_float_remainder,
    arithmetic.truncate_remainder,
    arithmetic.truncate_float_quotient,
    arithmetic.keep_integers_unrounded,
    arithmetic.select_the_zero_case,
    arithmetic.log1p_through_log,
    arithmetic.expm1_through_exp,
    arithmetic.reduce_no_axis,
    arithmetic.sum_int64_in_halves,
    arithmetic.count_axis_from_the_front,
    arithmetic.rank_booleans_as_integers,
    arithmetic.cross_entropy_through_logs,
    images.crop_by_gathering,
    images.patches_by_convolving,
    images.saturate_in_place,
    images.refuse_soft_suppression,
    indexing.size_slice_to_the_end,
    indexing.slice_backwards_by_reversing,
    indexing.size_the_open_piece,
    indexing.one_hot_by_comparing,
    indexing.band_by_selecting,
    quantising.fake_quantise_in_floats,
    quantising.quantise_and_dequantise_in_floats,
    resizing.resize_by_area,
    resizing.resize_by_cubics,
    resizing.resize_as_floats,
    resizing.resize_where_the_scale_rounds_down,
    resizing.resize_by_gathering,
    scattering.scatter_by_adding,
    scattering.stitch_by_scattering,
    scattering.index_sparse_by_int64,
    scattering.drop_negative_segments,
    scattering.zero_empty_segments,
    windows.pad_same_apart,
    windows.pool_channels_by_reshaping,
    windows.pad_transposed_apart,
]
_MISSING_VALUE_RULES = [missing_values.reduce_to_nan, missing_values.pass_over_nan]


def spell_out(context: PassContext) -> None:
    missing_values.keep_missing_values(context, _MISSING_VALUE_RULES)
    lower(context, LOWERINGS)
