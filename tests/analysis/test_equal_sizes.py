"""Dynamic sizes are followed through the ops of attention and of dense stacks."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphopt
from graphopt.analysis.fact import factored
from graphopt.analysis.facts import Facts
from tests.support import op_counts, placeholder, save_graph, save_model, served_nodes, weights

SIZES = (3, 5, 8)


def claimed_shape(path, build):
    """The shape that the facts predict for an input of SIZES; None where they cannot tell."""
    save_graph(path, lambda: tf.identity(build(placeholder(None, None, 8)), name="y"))
    program = graphopt.load(path).program
    shape = []
    for size in Facts(program).of(program.main.value("y")).sizes:
        number, symbols = factored([size])
        if any(dim.value.node.name != "x" for dim in symbols):
            shape.append(None)
        else:
            shape.append(number * int(np.prod([SIZES[dim.axis] for dim in symbols.elements()])))
    return shape


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.reshape(x, [-1, 4]),
        lambda x: tf.reshape(tf.reshape(x, [-1, 8]), [tf.shape(x)[0], -1, 2, 4]),
        lambda x: tf.reshape(x, [-1, 8]) + tf.reshape(tf.abs(x), [-1, 8]),
        lambda x: tf.einsum("bqd,bkd->bqk", x, x),
        lambda x: tf.einsum("...d,de->...e", x, tf.ones([8, 2])),
        lambda x: x[:, None, ..., 1::3],
        lambda x: x[:, -1],
        lambda x: tf.squeeze(tf.expand_dims(x, -2), [-2]),
        lambda x: tf.concat([x, x[..., :2]], -1),
        lambda x: tf.split(x, 4, -1)[1],
        lambda x: tf.split(x, [3, 5], 2)[1],
        lambda x: tf.gather(x, [0, 1], axis=2),
        lambda x: tf.range(tf.shape(x)[1]),
    ],
)
def test_sizes_are_traced_to_the_input(tmp_path, build):
    assert claimed_shape(tmp_path / "g.pb", build) == build(tf.ones(SIZES)).shape


BOUND = st.none() | st.integers(-9, 9)
ITEM = st.none() | st.integers(-3, 2) | st.builds(slice, BOUND, BOUND, st.sampled_from([1, 2, -1]))


@given(st.lists(ITEM, min_size=1, max_size=3), st.integers(0, 3))
def test_no_slice_gets_a_wrong_size(tmp_path_factory, items, ellipsis):
    index = (*items[:ellipsis], ..., *items[ellipsis:])
    claimed = claimed_shape(tmp_path_factory.mktemp("slice") / "g.pb", lambda x: x[index])
    assert tf.TensorShape(claimed).is_compatible_with(np.ones(SIZES)[index].shape)


def test_a_wait_that_the_data_implies_keeps_no_shape_arithmetic_alive(tmp_path):
    kernel = tf.Variable(weights(8, 8))

    def checked_stack(x):
        with tf.control_dependencies([tf.debugging.assert_all_finite(x, "x"), tf.print("")]):
            x = tf.abs(x)
        for _ in range(3):
            x = tf.tanh(tf.tensordot(x, kernel, 1))
        return x

    path = save_model(tmp_path / "model", checked_stack, [None, None, 8], kernel=kernel)
    model = graphopt.rewrite(path, ["simplify"], verify=False).model
    assert op_counts(model)["GatherV2"] == 0
    assert not any(node.control_inputs for node in served_nodes(model) if node.op == "Reshape")
