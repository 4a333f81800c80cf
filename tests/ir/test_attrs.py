import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from graphopt import InputError
from graphopt.ir import attrs

AttrValue = tf.compat.v1.AttrValue
KINDS = {
    "int": st.integers(-(2**63), 2**63 - 1),
    "float": st.floats(width=32, allow_nan=False),
    "bool": st.booleans(),
    "string": st.text("a\0é😀"),
    "type": st.sampled_from(["float32", "bfloat16", "string", "resource", "int64_ref"]),
    "shape": st.none() | st.lists(st.none() | st.integers(0, 9), max_size=3).map(tuple),
    "func": st.sampled_from(["f", "__inference_call_7"]),
}


@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data())
def test_values_and_their_lists_survive_the_file(kind, data):
    values = data.draw(st.lists(KINDS[kind], max_size=3))
    for value, declared in [(values, f"list({kind})"), *((value, kind) for value in values)]:
        stored = attrs.encode(value, declared).SerializeToString()
        assert attrs.decode(AttrValue.FromString(stored)) == value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (False, AttrValue(b=False)),
        (0, AttrValue(i=0)),
        (0.5, AttrValue(f=0.5)),
        ("é", AttrValue(s="é".encode())),
        ((1, 2), AttrValue(list={"i": [1, 2]})),
        ([], AttrValue(list={})),
    ],
)
def test_without_a_kind_the_value_decides(value, expected):
    assert attrs.encode(value) == expected


def test_bytes_that_are_not_text_survive():
    stored = AttrValue(s=bytes(range(256)))
    assert attrs.encode(attrs.decode(stored)) == stored


@pytest.mark.parametrize(
    "array",
    [np.float16([[1, 2.5]]), np.array(True), np.zeros((0, 3), np.int64), np.array([b"\xff"], "O")],
)
def test_a_tensor_keeps_its_dtype_and_shape(array):
    np.testing.assert_array_equal(attrs.decode(attrs.encode(array)), array, strict=True)


def test_a_repeated_value_counts_in_full_and_is_refused_when_huge():
    tensor = tf.make_tensor_proto(1.5, shape=[2, 3])
    assert (attrs.tensor_bytes(tensor), attrs.decode_tensor(tensor).sum()) == (24, 9)
    tensor.tensor_shape.dim.add(size=1 << 40)
    with pytest.raises(InputError, match="Store it as a variable"):
        attrs.decode_tensor(tensor)


def test_functions_are_found_in_lists_and_in_other_functions_attributes():
    attr = attrs.encode(["first", "second"], "list(func)")
    attr.list.func[0].attr["f"].func.name = "inner"
    assert list(attrs.function_names(attr)) == ["first", "inner", "second"]
    assert list(attrs.function_names(attrs.encode("first"))) == []
