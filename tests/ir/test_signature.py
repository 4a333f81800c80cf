import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from graphopt import InputError
from graphopt.ir import Signature, TensorRef
from graphopt.ir.signature import find_input, parse_shape
from graphopt.ir.types import format_shape
from tests.support import placeholder

v1 = tf.compat.v1


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("1x224x3", (1, 224, 3)),
        ("(None, 8)", (None, 8)),
        ("[-1,?,0]", (None, None, 0)),
        ("(5,)", (5,)),
        ("", ()),
    ],
)
def test_ways_to_write_a_shape(text, shape):
    assert parse_shape(text) == shape


@pytest.mark.parametrize("text", ["1,,2", "-2", "1.5", "batch,3", "1 2", "2x", "²"])
def test_what_is_no_shape(text):
    with pytest.raises(InputError, match="Cannot read the shape"):
        parse_shape(text)


@given(st.lists(st.none() | st.integers(0, 10**12), max_size=5).map(tuple))
def test_a_printed_shape_can_be_typed_back(shape):
    assert parse_shape(format_shape(shape)) == parse_shape(str(shape)) == shape


def test_sparse_and_ragged_tensors_are_taken_apart():
    with tf.Graph().as_default():
        sparse = v1.sparse_placeholder(tf.float32, [None, 4], "s")
        splits = placeholder(None, name="splits", dtype=tf.int64)
        ragged = tf.RaggedTensor.from_row_splits(placeholder(None), splits, validate=False)
        proto = v1.saved_model.predict_signature_def({"s": sparse}, {"r": ragged})
    signature = Signature.from_proto("serve", proto)
    assert {key: (ref.tensor, ref.dtype) for key, ref in signature.inputs.items()} == {
        "s/indices": (sparse.indices.name, "int64"),
        "s/values": (sparse.values.name, "float32"),
        "s/dense_shape": (sparse.dense_shape.name, "int64"),
    }
    assert signature.inputs["s/indices"].shape == (None, 2)
    assert signature.outputs == {
        "r/0": TensorRef("x:0", "float32", (None,)),
        "r/1": TensorRef("splits:0", "int64", (None,)),
    }


CROSSED = Signature(
    "serve", {"image": TensorRef("mask:0", "float32", ()), "mask": TensorRef("m:0", "bool", ())}, {}
)


@pytest.mark.parametrize(
    ("name", "key"), [("image:0", "image"), ("m", "mask"), ("m:0", "mask"), ("mask", "mask")]
)
def test_an_input_is_found_by_its_key_before_its_tensor(name, key):
    assert find_input(CROSSED, name) == key


def test_an_unknown_input_lists_the_others():
    with pytest.raises(InputError, match=r"no input named m:1\. Its inputs are: image, mask"):
        find_input(CROSSED, "m:1")
