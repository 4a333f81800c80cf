import pytest
import tensorflow as tf

from graphopt.analysis import input_uses
from graphopt.analysis.facts import Facts
from tests.support import placeholder, weights


@pytest.fixture
def ask(program_of):
    def answer(question, function, dtype, shape=None):
        program = program_of(lambda: function(tf.compat.v1.placeholder(dtype, shape, "x")))
        return question(Facts(program), program.main.value("x"))

    return answer


def lookup(rows, ids):
    return tf.gather(weights(rows, 2), ids)


@pytest.mark.parametrize(
    ("function", "limit"),
    [
        (lambda x: [lookup(9, x), lookup(5, tf.reshape(x, [-1]))], 5),
        (lambda x: tf.cond(placeholder(name="p") > 0, lambda: lookup(7, x), lambda: 0.0), 7),
        (lambda x: tf.gather(tf.Variable(weights(6, 2)), x), 6),
        (lambda x: lookup(9, x % 9), None),
    ],
)
def test_ids_are_limited_by_the_smallest_table_that_they_reach(ask, function, limit):
    assert ask(input_uses.index_limit, function, tf.int32) == limit


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: tf.nn.conv2d(tf.tanh(x), weights(1, 1, 3, 8), 1, "SAME"), (None, None, None, 3)),
        (lambda x: tf.raw_ops.MatMul(a=x, b=weights(2, 5), transpose_b=True), (None, 5)),
        (tf.tanh, None),
    ],
)
def test_a_reader_tells_the_shape_of_an_input_that_declares_none(ask, function, shape):
    assert ask(input_uses.demanded_shape, function, tf.float32) == shape


@pytest.mark.parametrize("shape", [(), None])
def test_a_loops_bound_is_told_from_its_data(ask, shape):
    def count(limit, step):
        return tf.while_loop(lambda i, _: i < limit, lambda i, t: (i + 1, t + step), (0, 0))

    assert ask(input_uses.may_bound_a_loop, lambda x: count(x, 1), tf.int32, shape)
    assert not ask(input_uses.may_bound_a_loop, lambda x: count(3, tf.size(x)), tf.int32, shape)
