import json
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import op_counts, rewrite, run, save_model, weights

GAMMA, BETA = weights(8, seed=1), weights(8, seed=2)
EPSILON = 0.3  # Large, so that losing it shows.


def mean(x, axis=-1):
    return tf.reduce_mean(x, axis, keepdims=True)


def with_moments(x, gamma=GAMMA, beta=BETA, axis=-1):
    moments = tf.nn.moments(x, [axis], keepdims=True)
    return tf.nn.batch_normalization(x, *moments, beta, gamma, EPSILON)


def with_two_means(x):
    centre = mean(x)
    shifted = x - tf.stop_gradient(centre)
    variance = tf.maximum(mean(tf.square(shifted)) - tf.square(mean(shifted)), 0.0)
    return (x - centre) * (tf.math.rsqrt(variance + EPSILON) * GAMMA) + BETA


def with_division(x):
    variance = mean(tf.pow(x - mean(x), 2.0))
    return GAMMA * ((x - mean(x)) / tf.sqrt(variance + EPSILON)) + BETA


def with_batch_norm(x, scale=1.0):
    rows = tf.size(x) // 8
    image = tf.reshape(x, [1, rows, 8, 1])
    normalised, *_ = tf.compat.v1.nn.fused_batch_norm(
        image, tf.fill([rows], scale), tf.fill([rows], 0.0), epsilon=EPSILON, data_format="NCHW"
    )
    return tf.reshape(normalised, tf.shape(x)) * GAMMA + BETA


@pytest.mark.parametrize(
    "norm",
    [
        with_moments,
        with_two_means,
        with_division,
        with_batch_norm,
        lambda x: with_moments(x, beta=None),
        lambda x: with_moments(x, gamma=None) + x,
    ],
)
def test_each_spelling_becomes_the_lean_one(graph_of, rewritten, norm):
    path = graph_of(norm, [None, None, 8])
    counts = op_counts(rewritten(path, "layer-norm", x=(2, 3, 8)).model)
    assert (counts["Mean"], counts["Sub"], counts["Square"], counts["Rsqrt"]) == (2, 1, 1, 1)
    assert counts["StopGradient"] == counts["FusedBatchNormV3"] == 0


def test_a_large_mean_does_not_cancel_the_variance(graph_of, rewritten):
    rows = np.arange(24, dtype=np.float32).reshape(3, 8) + 4096
    result = rewritten(graph_of(with_two_means, [None, 8]), "layer-norm", x=rows)
    assert op_counts(result.model)["Maximum"] == 0


def with_held_mean(x):
    """Forwards it is a layer norm, but its gradient is another."""
    centre, variance = tf.nn.moments(x, [-1], keepdims=True)
    return tf.nn.batch_normalization(x, tf.stop_gradient(centre), variance, BETA, GAMMA, EPSILON)


@pytest.mark.parametrize(
    "build",
    [
        with_held_mean,
        lambda x: with_moments(x, axis=1),
        lambda x: with_batch_norm(x, scale=2.0),
        lambda x: x * tf.math.rsqrt(mean(tf.square(x)) + EPSILON) * GAMMA,
        lambda x: (x - mean(x)) * tf.math.rsqrt(mean(x * x) * 2 - mean(x) * mean(x) + 1) * GAMMA,
    ],
)
def test_other_normalisations_stay(graph_of, untouched, build):
    assert untouched(graph_of(build, [None, 8, 8]), "layer-norm") == set()


def test_statistics_that_others_read_are_declined(graph_of, untouched):
    def build(x):
        centre, variance = tf.nn.moments(x, [-1], keepdims=True)
        normalised = tf.nn.batch_normalization(x, centre, variance, BETA, GAMMA, EPSILON)
        return tf.concat([normalised, variance], -1)

    assert untouched(graph_of(build, [None, 8]), "layer-norm") == {"moments/mean has other readers"}


def test_gradients_stay_the_same(tmp_path):
    gamma, beta = tf.Variable(GAMMA), tf.Variable(BETA)
    path = save_model(
        tmp_path / "model", lambda x: with_moments(x, gamma, beta), [None, 8], g=gamma, b=beta
    )
    gradients = []
    for saved in path, rewrite(path, "layer-norm").save(tmp_path / "lean"):
        model, x = tf.saved_model.load(str(saved)), tf.constant(weights(3, 8))
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(model.serve(x) * weights(3, 8, seed=5))
        gradients.append(tape.gradient(loss, [x, model.g, model.b]))
    for before, after in zip(*gradients, strict=True):
        np.testing.assert_allclose(after, before, atol=1e-5)


@pytest.mark.parametrize(
    ("norm", "shape"),
    [(with_two_means, (2, 3, 5, 8)), (lambda x: with_moments(x, None, None), (2, 3, 8))],
)
def test_the_fusable_form(graph_of, rewritten, norm, shape):
    path = graph_of(norm, [None] * (len(shape) - 1) + [8])
    counts = op_counts(rewritten(path, "fuse-layer-norm", x=shape).model)
    assert (counts["SquaredDifference"], counts["Mul"], counts["StopGradient"]) == (1, 4, 0)
    assert counts["Reshape"] == (2 if len(shape) == 4 else 0)


def test_fusing_needs_fixed_float32_weights(graph_of, untouched):
    fed = graph_of(lambda x, gamma: with_moments(x, gamma), [None, 8], [8])
    assert untouched(fed, "fuse-layer-norm") == {"the scale or the offset is not a fixed weight"}
    double = graph_of(lambda x: with_moments(x, None, None), [None, 8], dtype=tf.float64)
    assert untouched(double, "fuse-layer-norm") == {"oneDNN has no layer norm for float64"}


def test_fusing_needs_an_epsilon(graph_of, untouched):
    path = graph_of(lambda x: (x - mean(x)) / tf.sqrt(mean(tf.square(x - mean(x)))), [None, 8])
    assert untouched(path, "fuse-layer-norm") == {"epsilon is too small to scale the input by"}


def test_onednn_fuses_the_fusable_form(graph_of, tmp_path):
    """TensorFlow reads the switch once, so this needs a process of its own."""
    path = graph_of(lambda x: with_moments(with_two_means(x), None, None), [None, 8])
    fused = graphopt.rewrite(path, ["fuse-layer-norm"], verify=False).save(tmp_path / "fused.pb")
    x = weights(3, 8) + 20
    script = f"""
import json, sys, tensorflow as tf
v1 = tf.compat.v1
with tf.Graph().as_default(), v1.Session() as session, tf.device("CPU:0"):
    v1.import_graph_def(v1.GraphDef.FromString(open(sys.argv[1], "rb").read()), name="")
    options, trace = v1.RunOptions(output_partition_graphs=True), v1.RunMetadata()
    y = session.run("y:0", {{"x:0": {x.tolist()}}}, options, trace)
print(json.dumps([y.tolist(), [n.op for g in trace.partition_graphs for n in g.node]]))
"""
    environment = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script, fused], env=environment)
    y, ops = json.loads(printed)
    np.testing.assert_allclose(y, *run(path, x=x).values(), atol=5e-5)
    if platform.machine() == "x86_64":
        assert ops.count("_MklLayerNorm") == 2


def test_freezing_does_not_hand_onednn_a_norm_whose_epsilon_it_would_replace(tmp_path):
    gamma, beta = tf.Variable(weights(8)), tf.Variable(weights(8, seed=1))

    def norm(x):
        mean, variance = tf.nn.moments(x, [2], keepdims=True)
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-6)

    path = save_model(tmp_path / "model", norm, [None, 3, 8], gamma=gamma, beta=beta)
    counts = op_counts(rewrite(path, "freeze").model)
    assert (counts["ReadVariableOp"], counts["SquaredDifference"], counts["Rsqrt"]) == (0, 0, 1)


@pytest.mark.parametrize("name", ["layer-norm", "fuse-layer-norm"])
@pytest.mark.parametrize(("epsilon", "shape"), [(1e-12, (2, 4, 8)), (1e-3, (2, 1, 4, 8))])
def test_flat_rows_and_rows_far_from_zero_keep_their_digits(graph_of, name, epsilon, shape):
    def norm(x):
        variance = mean(tf.pow(x - mean(x), 2.0))
        return (x - mean(x)) / tf.sqrt(variance + epsilon) * GAMMA + BETA

    path = graph_of(norm, [None] * (len(shape) - 1) + [8])
    result = graphopt.rewrite(path, name, verify=False)
    assert result.passes[0].applied == 1
    x = np.round(weights(*shape) * 8) / 8
    x[..., 0, :], x[..., 1, :], x[..., 2, :] = -80, 4096, x[..., 2, :] + 4096
    np.testing.assert_allclose(run(result.model, x=x)["y"], run(path, x=x)["y"], atol=1e-5)
