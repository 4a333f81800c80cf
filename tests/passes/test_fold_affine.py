import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import graphopt
from tests.support import (
    decline_reasons,
    op_counts,
    placeholder,
    rewrite,
    run,
    save_graph,
    save_model,
    weights,
)

ARITHMETIC = ("Mul", "AddV2", "Sub", "RealDiv", "Rsqrt", "FusedBatchNormV3")


def statistics(channels):
    gamma, beta, mean, spread = (weights(channels, seed=seed) for seed in range(1, 5))
    return gamma, beta, mean, spread**2 + 0.1


def fused_norm(x, **options):
    parts = statistics(x.shape[-1])
    return tf.compat.v1.nn.fused_batch_norm(x, *parts, **{"is_training": False, **options})[0]


def plain_norm(x):
    gamma, beta, mean, variance = map(tf.constant, statistics(x.shape[-1]))
    return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-3)


def conv(x, window=3, padding="SAME", seed=0, **options):
    kernel = weights(window, window, x.shape[-1], 6, seed=seed)
    return tf.nn.conv2d(x, kernel, 1, padding, **options)


def folded(tmp_path, build, shape=(None, 6, 6, 4), name="fold-affine"):
    path = save_graph(tmp_path / "graph.pb", lambda: tf.tanh(build(placeholder(*shape)) / 9))
    return rewrite(path, name)


def arithmetic(result):
    """Leaves out the division that `folded` appends, where it is still there."""
    counts = op_counts(result.model)
    return sum(counts[op] for op in ARITHMETIC if op != "RealDiv")


PRODUCTS = {
    "conv": conv,
    "biased": lambda x: tf.nn.bias_add(conv(x), weights(6)),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1] * 4, "SAME"),
    "dilated": lambda x: tf.nn.atrous_conv2d(x, weights(3, 3, 4, 6), 2, "SAME"),
    "transposed": lambda x: tf.nn.conv2d_transpose(x, weights(3, 3, 5, 4), [2, 12, 12, 5], 2),
    "tensordot": lambda x: tf.tensordot(x, weights(4, 4), 1),
    "batched": lambda x: tf.matmul(x, weights(4, 4), adjoint_b=True),
    "einsum": lambda x: tf.einsum("bhwc,dc->bhwd", x, weights(4, 4)),
}


@pytest.mark.parametrize("kind", PRODUCTS)
def test_batch_norm_goes_into_the_product_before_it(tmp_path, kind):
    def build(x):
        return tf.nn.relu(plain_norm(fused_norm(PRODUCTS[kind](x))))

    result = folded(tmp_path, build, (2, 6, 6, 4))
    assert arithmetic(result) == 0
    (bias,) = result.model.program.main.find("BiasAdd")
    assert [reader.op for reader in bias.output().readers] == ["Relu"]


def test_keras_layers_fold_in_a_raw_export(tmp_path):
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            tf.keras.Input((8, 3)),
            layers.Rescaling(0.5, offset=-1.0),
            layers.Conv1D(4, 3),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.Flatten(),
            layers.Dense(5),
            layers.BatchNormalization(),
        ]
    )
    for seed, variable in enumerate(model.weights):
        variable.assign(np.abs(weights(*variable.shape, seed=seed)))
    model.export(tmp_path / "model", verbose=False)
    result = rewrite(tmp_path / "model", "fold-affine")
    assert arithmetic(result) == 0
    assert op_counts(result.model)["BiasAdd"] == 2


def test_a_shared_function_folds_with_each_callers_weights(tmp_path):
    kernels = [tf.Variable(weights(4, 4, seed=seed)) for seed in (0, 1)]
    layer = tf.function(lambda x, kernel: tf.tanh(x @ kernel * weights(4)), autograph=False)

    def serve(x):
        return layer(layer(x, kernels[0]), kernels[1])

    result = rewrite(save_model(tmp_path / "m", serve, [None, 4], kernels=kernels), "fold-affine")
    assert arithmetic(result) == 0


@pytest.mark.parametrize(
    ("scale", "left"), [(weights(6, 1, 1), 0), (weights(6, 1), 1), (weights(6), 1), (0.3, 0)]
)
def test_the_channel_axis_is_followed_through_a_transpose(tmp_path, scale, left):
    result = folded(tmp_path, lambda x: tf.transpose(conv(x), [0, 3, 1, 2]) * scale)
    assert arithmetic(result) == left


BEFORE = {
    "valid": (lambda x: conv(plain_norm(x), padding="VALID"), "Conv2D"),
    "same": (lambda x: conv(plain_norm(x)), "BiasAdd"),
    "pad": (
        lambda x: conv(tf.pad(fused_norm(x), [[0, 0], [1, 0], [0, 1], [0, 0]]), padding="VALID"),
        "BiasAdd",
    ),
    "relu": (lambda x: conv(tf.nn.relu(x * weights(4) ** 2 + weights(4)), 1), "BiasAdd"),
    "grouped": (lambda x: tf.nn.conv2d(plain_norm(x), weights(2, 2, 2, 6), 1, "VALID"), "Conv2D"),
    "depthwise": (
        lambda x: tf.nn.depthwise_conv2d(plain_norm(x), weights(2, 2, 4, 2), [1] * 4, "VALID"),
        "DepthwiseConv2dNative",
    ),
    "flattened": (lambda x: tf.reshape(plain_norm(x), [-1, 144]) @ weights(144, 3), "Reshape"),
    "far from zero": (lambda x: conv((x - 1e4) * 2, 1), "Sub"),
}


@pytest.mark.parametrize("kind", BEFORE)
def test_a_scale_goes_into_the_next_product_and_a_shift_where_it_can(tmp_path, kind):
    build, first_op = BEFORE[kind]
    result = folded(tmp_path, build)
    assert op_counts(result.model)["Mul"] == 0
    assert [reader.op for reader in result.model.program.main.value("x").readers] == [first_op]


def test_layer_norm_gives_gamma_and_beta_to_all_of_its_products(tmp_path):
    def build(x):
        mean, variance = tf.nn.moments(x, -1, keepdims=True)
        y = (x - mean) * (tf.math.rsqrt(variance + 1e-5) * weights(4)) + weights(4, seed=1)
        flat = tf.reshape(y, [-1, 4])
        return tf.maximum(flat @ weights(4, 4), tf.matmul(flat, weights(4, 4), transpose_b=True))

    counts = op_counts(folded(tmp_path, build).model)
    assert (counts["Mul"], counts["Reshape"], counts["BiasAdd"]) == (1, 1, 2)


def twice_read(x):
    y = conv(x)
    return tf.maximum(fused_norm(y), y)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (twice_read, "has it to itself"),
        (lambda x: fused_norm(conv(x), is_training=True), "statistics of each batch"),
        (lambda x: conv(tf.nn.relu(x * [1.0, -1, 2, 3])), "not positive"),
        (lambda x: conv(x * [1.0, 0, 2, 3] + 1), "too small"),
        (lambda x: conv(x) * 1e30 * 1e30, "not be finite"),
    ],
)
def test_what_cannot_fold_says_why(tmp_path, build, reason):
    assert any(reason in text for text in decline_reasons(folded(tmp_path, build)))


def test_a_large_kernel_is_left_alone(tmp_path):
    result = folded(tmp_path, lambda x: fused_norm(conv(x)), name="fold-affine:max_bytes=100")
    assert "the kernel is larger than max_bytes" in decline_reasons(result)


def test_a_scale_that_serving_writes_is_not_baked_in(tmp_path):
    scale = tf.Variable(weights(6))
    path = save_model(
        tmp_path / "m", lambda x: conv(x) * scale.assign_add([1] * 6), [1, 6, 6, 4], s=scale
    )
    assert op_counts(rewrite(path, "fold-affine").model)["Mul"] == 1


# No Conv2D: Grappler aborts on an original in which three constant factors follow one.
STEPS = [
    lambda x, w: x * w,
    lambda x, w: w - x,
    lambda x, w: x - w,
    lambda x, w: x / (w * w + 1),
    lambda x, w: x + w,
    lambda x, w: tf.transpose(x, [0, 2, 3, 1]),
    lambda x, w: tf.nn.relu(x),
    lambda x, w: tf.nn.depthwise_conv2d(x, weights(2, 2, 3, 1), [1] * 4, "SAME"),
    lambda x, w: tf.reshape(tf.reshape(x, [-1, 9]) @ weights(9, 9), [-1, 3, 3, 3]),
]
OPERANDS = [(), (3,), (3, 1), (1, 1, 1, 3), (3, 1, 1), (3, 3)]


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.sampled_from(OPERANDS)), min_size=3, max_size=7)
)
def test_any_chain_keeps_its_values(tmp_path_factory, chain):
    def build(x):
        x = x @ weights(3, 3)
        for seed, (step, shape) in enumerate(chain):
            x = step(x, weights(*shape, seed=seed))
        return tf.nn.conv2d(x, weights(1, 1, 3, 3), 1, "SAME")

    assert folded(tmp_path_factory.mktemp("chain"), build, (None, 3, 3, 3)).verification.ok


CENTRE, SPREAD = np.float32([47.6062, -122.3321, 12, 3]), np.float32([2e-3, 2e-3, 4, 1e-4])
PICK = np.eye(4, dtype=np.float32)[::-1]


def centred_by_batch_norm(x):
    parts = weights(4), weights(4, seed=1), CENTRE, SPREAD**2
    return tf.compat.v1.nn.fused_batch_norm(x, *parts, epsilon=1e-4, is_training=False)[0]


CENTRED = {
    "shift, scale": lambda x: conv((x - CENTRE) / SPREAD, 1),
    "scale, shift": lambda x: conv(x * (1 / SPREAD) - CENTRE / SPREAD, 1),
    "and another shift": lambda x: conv((x - CENTRE) / SPREAD + weights(4), 3),
    "scaled kernel": lambda x: tf.tensordot(x - CENTRE, weights(4, 3) / SPREAD[:, None], 1),
    "small kernel": lambda x: tf.tensordot((x - CENTRE) / SPREAD, weights(4, 3) / 1e4, 1),
    "batch norm": lambda x: conv(centred_by_batch_norm(x), 1),
    "after a product": lambda x: (tf.tensordot(x, PICK, 1) - CENTRE[::-1]) / SPREAD[::-1],
}


@pytest.mark.parametrize("kind", CENTRED)
def test_values_far_from_zero_keep_their_digits(tmp_path, kind):
    path = save_graph(
        tmp_path / "g.pb", lambda: tf.identity(CENTRED[kind](placeholder(2, 3, 3, 4)), "y")
    )
    model = graphopt.rewrite(path, ["simplify", "fold-affine", "fold-affine"], verify=False).model
    x = CENTRE + SPREAD * weights(2, 3, 3, 4)
    expected = run(path, x=x)["y"]
    np.testing.assert_allclose(run(model, x=x)["y"], expected, atol=1e-5 * np.abs(expected).max())


def test_pixels_are_still_centred_inside_the_product(tmp_path):
    result = folded(tmp_path, lambda x: conv((x - 127.5) / 127.5, padding="VALID"))
    assert [reader.op for reader in result.model.program.main.value("x").readers] == ["Conv2D"]
