import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from graphopt.ir import types

SHAPE = st.none() | st.lists(st.sampled_from([None, 0, 2]), max_size=2).map(tuple)


@settings(max_examples=100)
@given(SHAPE, SHAPE)
def test_shapes_combine_as_tensorflows_do(first, second):
    theirs = tf.TensorShape(first)
    common = theirs.most_specific_compatible_shape(second)
    assert types.common_shape(first, second) == types.shape_from_proto(common.as_proto())
    assert types.shapes_compatible(first, second) == theirs.is_compatible_with(second)
    assert types.element_count(first) == theirs.num_elements()


def test_an_unknown_rank_is_not_printed_as_a_scalar():
    assert [types.format_shape(shape) for shape in (None, (), (None, 3))] == ["[*]", "[]", "[?,3]"]


def test_a_dtype_of_a_later_tensorflow_is_invalid_but_no_error():
    assert (types.dtype_name(99), types.item_bytes("invalid")) == ("invalid", 8)
