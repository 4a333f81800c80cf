import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.support import placeholder as x


def transposed():
    return tf.nn.conv2d_transpose(x(2, 4, 4, 6), x(3, 3, 5, 6), (2, 8, 8, 5), 2)


MACS = {
    "conv": (lambda: tf.nn.conv2d(x(2, 9, 9, 4), x(3, 3, 4, 6), 2, "SAME"), 2 * 25 * 9 * 4 * 6),
    "pointwise": (lambda: tf.nn.conv2d(x(2, 5, 5, 4), x(1, 1, 4, 6), 1, "SAME"), 2 * 25 * 4 * 6),
    "dilated": (
        lambda: tf.nn.conv2d(x(1, 9, 9, 4), x(3, 3, 4, 6), 1, "VALID", dilations=2),
        25 * 9 * 4 * 6,
    ),
    "grouped": (lambda: tf.nn.conv2d(x(1, 5, 5, 8), x(3, 3, 1, 8), 1, "SAME"), 25 * 9 * 8),
    "channels first": (
        lambda: tf.nn.conv2d(x(1, 4, 5, 5), x(3, 3, 2, 6), 1, "SAME", "NCHW"),
        25 * 9 * 2 * 6,
    ),
    "depthwise": (
        lambda: tf.nn.depthwise_conv2d(x(1, 5, 5, 4), x(3, 3, 4, 2), [1] * 4, "SAME"),
        25 * 9 * 8,
    ),
    "transposed": (transposed, 2 * 16 * 9 * 5 * 6),
    "1-D": (lambda: tf.nn.conv1d(x(2, 10, 4), x(3, 4, 6), 1, "VALID"), 2 * 8 * 3 * 4 * 6),
    "3-D": (
        lambda: tf.nn.conv3d(x(1, 4, 4, 4, 2), x(2, 2, 2, 2, 3), [1] * 5, "SAME"),
        64 * 8 * 2 * 3,
    ),
    "matmul": (lambda: tf.matmul(x(7, 5), x(3, 7), True, True), 5 * 7 * 3),
    "broadcast batch": (lambda: tf.matmul(x(4, 1, 3, 5), x(2, 5, 7)), 8 * 3 * 5 * 7),
    "tensordot": (lambda: tf.tensordot(x(2, 3, 5), x(5, 7), 1), 6 * 5 * 7),
    "einsum": (lambda: tf.einsum("bhqd,bhkd->bhqk", x(2, 3, 4, 5), x(2, 3, 6, 5)), 6 * 4 * 5 * 6),
    "ellipsis": (lambda: tf.einsum("...k,kj->...j", x(2, 3, 5), x(5, 7)), 6 * 5 * 7),
}


@pytest.mark.parametrize("case", MACS)
def test_multiply_accumulates_forward_and_backward(cost, case):
    build, macs = MACS[case]
    forward, step = cost(build), cost(build, train=True)
    assert (forward.macs, forward.flops, forward.uncounted) == (macs, 2 * macs, [])
    assert (step.macs, step.uncounted) == (3 * macs, [])


@given(st.lists(st.integers(1, 5), min_size=3, max_size=3), st.booleans(), st.booleans())
def test_both_gradients_of_a_product_cost_what_it_does(cost, sizes, flip_left, flip_right):
    m, k, n = sizes
    left, right = (m, k)[:: -1 if flip_left else 1], (k, n)[:: -1 if flip_right else 1]
    step = cost(lambda: tf.matmul(x(*left), x(*right), flip_left, flip_right), train=True)
    assert [op.macs for op in step.ops if op.macs] == [m * k * n] * 3


@given(st.integers(3, 7), st.integers(1, 3), st.integers(1, 2), st.integers(1, 3))
def test_a_convolution_of_ones_sums_to_its_macs(cost, side, window, stride, groups):
    images, weights = (1, side, side, 2 * groups), (window, window, 2, 3 * groups)
    ones = tf.nn.conv2d(tf.ones(images), tf.ones(weights), stride, "VALID")
    assert cost(lambda: tf.nn.conv2d(x(*images), x(*weights), stride, "VALID")).macs == np.sum(ones)


@pytest.mark.parametrize(
    ("build", "flops", "moved"),
    [
        (lambda: x(100, 10) * x(10), 1000, 8040),
        (lambda: tf.reduce_mean(x(100, 10), 1), 1000, 4404),
        (lambda: tf.nn.max_pool2d(x(1, 10, 10, 4), 2, 2, "VALID"), 400, 2000),
        (lambda: tf.gather(x(1000, 50), x(3, dtype=tf.int32)), 0, 1212),
        (lambda: x(100, 10)[:, :5], 0, 4000),
        (lambda: tf.transpose(x(100, 10)), 0, 8000),
        (lambda: tf.transpose(x(100, 1, 10), [1, 0, 2]), 0, 0),
        (lambda: tf.reshape(x(100, 10), [-1]), 0, 0),
    ],
)
def test_flops_and_bytes(cost, build, flops, moved):
    estimate = cost(build)
    assert (estimate.macs, estimate.flops, estimate.bytes) == (0, flops, moved)


def test_an_op_without_a_formula_is_listed(cost):
    (gap,) = cost(lambda: tf.linalg.cholesky(x(30, 30))).uncounted
    assert gap.op == "Cholesky"
    assert "no formula" in gap.reason


def test_a_shape_that_depends_on_the_data_is_listed(cost):
    estimate = cost(lambda: tf.boolean_mask(x(9, 4), x(9, dtype=tf.bool)) @ x(4, 5))
    assert "MatMul" in {gap.op for gap in estimate.uncounted}


def test_constant_arithmetic_is_free(cost):
    assert cost(lambda: x(4, 4) + tf.ones((4, 90)) @ tf.ones((90, 4))).macs == 0


def test_batch_norm_is_counted(cost):
    norm = tf.compat.v1.nn.fused_batch_norm
    estimate = cost(lambda: norm(x(2, 5, 5, 8), x(8), x(8), x(8), x(8), is_training=False)[0])
    assert (estimate.flops, estimate.uncounted) == (800, [])
