import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import graphopt
from tests import support
from tests.support import decline_reasons, placeholder, save_graph, save_model, weights

BFLOAT16, FLOAT16, FLOAT32 = (f"precision:dtype={t}" for t in ("bfloat16", "float16", "float32"))


def dtypes(model, *ops):
    return {node.output().dtype for node in support.served_nodes(model) if node.op in ops}


def half_nodes(model):
    nodes = support.served_nodes(model)
    return [n for n in nodes if {"float16", "bfloat16"} & set(n.output_dtypes or ())]


def keras_model(path, policy, last=None):
    keras.utils.set_random_seed(0)
    x = inputs = keras.Input((4, 4, 3), name="x")
    x = keras.layers.Conv2D(8, 3, padding="same", activation="relu", dtype=policy)(x)
    x = keras.layers.Reshape((16, 8), dtype=policy)(x)
    x = keras.layers.LayerNormalization(dtype=policy)(x)
    x = keras.layers.MultiHeadAttention(2, 4, dtype=policy)(x, x)
    x = keras.layers.SimpleRNN(4, dtype=policy)(x)
    x = keras.layers.Dense(3, dtype=policy)(x)
    keras.Model(inputs, keras.layers.Softmax(dtype=last or policy)(x)).export(path, verbose=False)
    return path


@pytest.mark.parametrize(("dtype", "limit"), [("bfloat16", 0.05), ("float16", 0.005)])
def test_products_go_low_and_the_rest_stays(tmp_path, dtype, limit):
    path = keras_model(tmp_path / "model", "float32")
    result = support.rewrite(path, f"precision:dtype={dtype}")
    assert dtypes(result.model, "MatMul", "BatchMatMulV2", "Conv2D", "Einsum") == {dtype}
    assert dtypes(result.model, "Softmax", "Mean", "Rsqrt", "ReadVariableOp") == {"float32"}
    assert result.model.signatures == graphopt.load(path).signatures
    assert result.verification.drift_expected
    assert 0 < result.verification.max_error < limit


def test_layers_in_separate_functions_need_no_casts_between_them_and_train(tmp_path):
    kernels = [tf.Variable(weights(6, 6, seed=seed) / 2) for seed in range(3)]
    layer = tf.function(lambda x, w: tf.nn.relu(tf.reshape(x @ w, [-1, 6])), autograph=False)
    path = save_model(
        tmp_path / "model",
        lambda x: layer(layer(layer(x, kernels[0]), kernels[1]), kernels[2]),
        [None, 6],
        kernels=kernels,
    )
    result = support.rewrite(path, BFLOAT16)
    assert support.op_counts(result.model)["Cast"] == len(kernels) + 2

    def gradients(folder):
        loaded = tf.saved_model.load(str(folder))
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(loaded.serve(weights(5, 6)))
        return np.array(tape.gradient(loss, list(loaded.kernels)))

    expected = gradients(path)
    np.testing.assert_allclose(
        gradients(result.save(tmp_path / "low")), expected, atol=0.05 * expected.max()
    )


def test_a_frozen_graph_stores_low_constants_and_keeps_its_fetched_name(tmp_path):
    path = save_graph(
        tmp_path / "g.pb", lambda: tf.matmul(placeholder(None, 4), weights(4, 3), name="y")
    )
    model = support.rewrite(path, FLOAT16).model
    assert dtypes(model, "Const", "MatMul") == {"float16"}
    assert support.run(model, x=weights(2, 4))["y"].dtype == np.float32


def test_masks_and_squares_do_not_overflow_float16(tmp_path):
    def build():
        scores = placeholder(None, 4) @ (300 * weights(4, 4))
        masked = tf.nn.relu(scores + np.array([0, 0, 0, -1e9], np.float32))
        tf.identity(masked @ weights(4, 2) + tf.reduce_mean(scores * scores), name="y")

    assert (
        support.rewrite(save_graph(tmp_path / "g.pb", build), FLOAT16).verification.max_error < 0.01
    )


def test_declines_say_why(tmp_path):
    def build():
        x = placeholder(None, 4)
        positions = tf.cast(tf.range(tf.shape(x)[0]), tf.float32)[:, None]
        tf.matmul(positions, weights(1, 4))
        tf.matmul(x, 1e6 * weights(4, 4))
        tf.matmul(x, weights(4, 4), name="head")

    result = support.rewrite(save_graph(tmp_path / "g.pb", build), f"{FLOAT16},keep=^head")
    assert not half_nodes(result.model)
    assert decline_reasons(result) == {
        "an operand holds counts or positions, which 16 bits would round",
        "a constant operand is beyond the range of float16",
        "keep matches it",
    }
    with pytest.raises(graphopt.InputError, match="not a regular expression"):
        graphopt.rewrite(result.model, f"{FLOAT16},keep=(")


@settings(max_examples=8)
@given(st.permutations("abcd"), st.permutations("bcde"), st.permutations("abe"))
def test_any_einsum_becomes_the_same_product(tmp_path_factory, left, right, result):
    sizes = dict(zip("abcde", (2, 3, 4, 5, 6), strict=True))
    equation = f"{''.join(left)},{''.join(right)}->{''.join(result)}"

    def build():
        x = placeholder(*(None if label in "ac" else sizes[label] for label in left))
        tf.einsum(equation, x, weights(*map(sizes.get, right)))

    path = save_graph(tmp_path_factory.mktemp("einsum") / "g.pb", build)
    feeds = {"x": weights(*map(sizes.get, left))}
    rewritten = graphopt.rewrite(path, FLOAT16, inputs=feeds, tolerance=0.005)
    assert "Einsum" not in support.op_counts(rewritten.model)


def test_an_einsum_over_two_open_axes_stays_in_float32(tmp_path):
    def build():
        tf.einsum("btd,bte->de", placeholder(None, None, 4), placeholder(None, None, 5, name="b"))

    result = graphopt.rewrite(save_graph(tmp_path / "g.pb", build), FLOAT16, verify=False)
    assert dtypes(result.model, "Einsum") == {"float32"}
    assert decline_reasons(result) == {"the sizes of the summed axes are not fixed"}


@pytest.mark.parametrize(
    ("policy", "last"), [("mixed_float16", "float32"), ("mixed_bfloat16", None), ("float16", None)]
)
def test_a_half_precision_export_comes_back(tmp_path, policy, last):
    path = keras_model(tmp_path / "model", policy, last)
    result = support.rewrite(path, FLOAT32)
    assert result.verification.max_error < 0.05
    assert result.model.signatures == graphopt.load(path).signatures
    left = {node.op for node in half_nodes(result.model)}
    assert left == (set() if last else {"Cast", "StatefulPartitionedCall"})
    loaded = tf.saved_model.load(str(result.save(tmp_path / "wide")))
    assert {v.dtype for v in loaded.trainable_variables} == {tf.float32}
    assert loaded.serve(weights(1, 4, 4, 3)).dtype == (last or policy.removeprefix("mixed_"))


@pytest.mark.parametrize(("stored", "wanted"), [(tf.float32, BFLOAT16), (tf.float16, FLOAT32)])
def test_a_custom_gradient_still_trains(tmp_path, stored, wanted):
    kernel = tf.Variable(weights(4, 4))

    def swish(x):
        w = tf.cast(kernel, stored)
        return tf.cast(tf.nn.silu(tf.cast(x, stored) @ w) @ w, tf.float32)

    def gradient(folder):
        loaded = tf.saved_model.load(str(folder))
        with tf.GradientTape() as tape:
            output = loaded.signatures["serving_default"](x=tf.constant(weights(3, 4)))["output_0"]
        return tape.gradient(output, loaded.kernel).numpy()

    path = save_model(tmp_path / "model", swish, [None, 4], kernel=kernel)
    expected = gradient(path)
    actual = gradient(support.rewrite(path, wanted).save(tmp_path / "result"))
    np.testing.assert_allclose(actual, expected, atol=0.05 * np.abs(expected).max())


def test_widening_a_graph_keeps_half_feeds_fetches_and_bits(tmp_path):
    def build():
        x = placeholder(None, 4, dtype=tf.float16)
        tf.matmul(x, weights(4, 3).astype(np.float16), name="y")
        tf.bitcast(-x, tf.int16, name="bits")

    result = support.rewrite(save_graph(tmp_path / "g.pb", build), FLOAT32)
    assert dtypes(result.model, "MatMul", "Const") == {"float32"}
    assert result.verification.max_error < 0.01
    assert decline_reasons(result) == {"its type is part of its meaning"}


def test_a_frozen_model_gets_smaller_in_half_precision(tmp_path, cli):
    keras.Sequential(
        [keras.Input((200,)), keras.layers.Dense(300), keras.layers.Dense(200)]
    ).export(tmp_path / "model", verbose=False)
    passes = ["-p", "freeze", "-p", "precision:dtype=float16"]
    printed = cli("rewrite", tmp_path / "model", *passes, "-o", tmp_path / "half").out
    assert 50 <= int(re.search(r"Size: .* before, .* after \((\d+)%\)", printed)[1]) < 60
