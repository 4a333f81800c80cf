import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.python.framework.test_util import IsMklEnabled

import graphopt
from tests.support import (
    decline_reasons,
    op_counts,
    placeholder,
    rewrite,
    run,
    save_graph,
    save_model,
    served_nodes,
    weights,
)

DEPTHWISE = "DepthwiseConv2dNative"
EXPLICIT = [[0, 0], [2, 0], [1, 3], [0, 0]]


def dense_equivalent(x, kernel, **geometry):
    """The grouped convolution as an ordinary one, whose kernel is zero between the groups."""
    channels, filters = x.shape[-1], kernel.shape[-1]
    in_group = np.arange(channels)[:, None] == np.arange(filters) // (filters // channels)
    return tf.nn.conv2d(x, kernel * in_group.astype(np.float32), **geometry)


def grouped_graph(path, shape, kernel, **geometry):
    geometry = {"strides": 1, "padding": "SAME", **geometry}
    return save_graph(path, lambda: tf.nn.conv2d(placeholder(*shape), kernel, **geometry, name="y"))


def compiled_calls(model):
    return [node for node in served_nodes(model) if node.attr("_XlaMustCompile")]


@tf.function(jit_compile=True, autograph=False)
def wrapped_convolution(x, kernel):
    return tf.nn.conv2d(x, kernel, 1, "SAME")


@given(
    window=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    size=st.tuples(st.integers(10, 13), st.integers(10, 13)),
    multiplier=st.integers(1, 3),
    step=st.sampled_from([(1, 1), (2, 1), (3, 1), (1, 2), (1, (3, 2))]),
    padding=st.sampled_from(["SAME", "VALID", EXPLICIT]),
    is_dynamic=st.booleans(),
)
def test_any_geometry_gives_the_grouped_result(
    tmp_path_factory, window, size, multiplier, step, padding, is_dynamic
):
    x, kernel = weights(2, *size, 3), weights(*window, 1, 3 * multiplier)
    geometry = {"strides": step[0], "dilations": step[1], "padding": padding}
    shape = (None, None, None, 3) if is_dynamic else x.shape
    path = grouped_graph(tmp_path_factory.mktemp("graph") / "g.pb", shape, kernel, **geometry)
    model = graphopt.rewrite(path, "depthwise", verify=False).model
    assert (op_counts(model)[DEPTHWISE], op_counts(model)["Conv2D"]) == (1, 0)
    expected = dense_equivalent(x, kernel, **geometry)
    np.testing.assert_allclose(run(model, x=x)["y"], expected, atol=1e-4)


def test_the_graph_before_and_after(tmp_path):
    path = grouped_graph(tmp_path / "g.pb", (None, 8, 8, 4), weights(3, 3, 1, 8), strides=2)
    assert rewrite(path, "depthwise", "simplify").model.to_text().splitlines() == [
        "x = Placeholder() {dtype=float32, shape=(None, 8, 8, 4)}",
        "y/Reshape = Const(float32[3,3,4,2])",
        "y = DepthwiseConv2dNative(x, y/Reshape) {padding=SAME, strides=[1, 2, 2, 1]}",
    ]


@pytest.mark.parametrize(
    ("shape", "kernel", "geometry", "reason"),
    [
        ((1, 8, 8, 4), (3, 3, 2, 4), {}, "each group reads 2 channels"),
        ((1, 8, 8, 4), (3, 3, 1, 4), {"strides": [1, 2]}, "needs equal strides"),
        ((1, 8, 8, 4), (3, 3, 1, 4), {"strides": 2, "dilations": 2}, "stride with dilation"),
        ((1, 4, 8, 8), (3, 3, 1, 4), {"data_format": "NCHW"}, "NCHW"),
        ((1, 8, 8, None), (3, 3, 1, 4), {}, "has no fixed size"),
    ],
)
def test_what_the_kernel_cannot_do_is_declined(tmp_path, shape, kernel, geometry, reason):
    path = grouped_graph(tmp_path / "g.pb", shape, weights(*kernel), **geometry)
    result = graphopt.rewrite(path, "depthwise", verify=False)
    (given_reason,) = decline_reasons(result)
    assert reason in given_reason
    assert result.model.to_text() == graphopt.load(path).to_text()


def test_an_ordinary_convolution_is_not_even_declined(tmp_path):
    path = grouped_graph(tmp_path / "g.pb", (1, 8, 8, 4), weights(3, 3, 4, 4))
    (report,) = graphopt.rewrite(path, "depthwise", verify=False).passes
    assert (report.applied, report.declined) == (0, 0)


def test_keras_layers_leave_their_wrappers(tmp_path):
    layers = keras.layers
    keras.Sequential(
        [
            keras.Input((8, 8, 4)),
            layers.Conv2D(8, 3, groups=4, padding="same", dilation_rate=2),
            layers.Conv2D(8, 3, groups=2, padding="same"),
            layers.Reshape((64, 8)),
            layers.Conv1D(8, 3, groups=8, strides=2, padding="same"),
            layers.Conv1D(8, 3, groups=8, dilation_rate=2, padding="causal"),
        ]
    ).export(tmp_path / "model", verbose=False)
    result = rewrite(tmp_path / "model", "depthwise")
    assert (result.passes[0].applied, result.passes[0].declined) == (3, 1)
    assert op_counts(result.model)[DEPTHWISE] == 3
    assert len(compiled_calls(result.model)) == 1


def test_one_function_with_different_weights_and_channels(tmp_path):
    kernels = [tf.Variable(weights(3, 3, 1, n, seed=s)) for s, n in enumerate((4, 8, 8))]
    any_shape = tf.TensorSpec([None] * 4)
    shared = wrapped_convolution.get_concrete_function(any_shape, any_shape)

    def serve(x):
        for kernel in kernels:
            x = shared(x, kernel)
        return x

    path = save_model(tmp_path / "model", serve, [None, 6, 6, 4], kernels=kernels)
    result = rewrite(path, "depthwise")
    assert op_counts(result.model)[DEPTHWISE] == 3
    assert not compiled_calls(result.model)


def test_a_wrapper_around_more_than_the_convolution_stays(tmp_path):
    kernel = tf.Variable(weights(3, 3, 1, 4))
    block = tf.function(lambda x: tf.tanh(wrapped_convolution(x, kernel)) + x, jit_compile=True)
    path = save_model(tmp_path / "model", lambda x: block(x), [None, 6, 6, 4], kernel=kernel)
    result = rewrite(path, "depthwise")
    assert (op_counts(result.model)[DEPTHWISE], len(compiled_calls(result.model))) == (1, 1)


@pytest.mark.parametrize(
    "geometry",
    [
        {"strides": 2, "padding": EXPLICIT},
        {"strides": 1, "padding": "SAME", "dilations": 2},
    ],
)
def test_gradients_stay_the_same(tmp_path, geometry):
    kernel, x = tf.Variable(weights(3, 2, 1, 8)), tf.constant(weights(2, 7, 9, 4))
    layer = tf.function(lambda x, k: tf.nn.conv2d(x, k, **geometry), jit_compile=True)
    path = save_model(tmp_path / "m", lambda x: layer(x, kernel), [None, 7, 9, 4], kernel=kernel)
    graphopt.rewrite(path, "depthwise", output=tmp_path / "out", verify=False)
    loaded = tf.saved_model.load(str(tmp_path / "out"))

    def gradients(function, variable):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.sin(function(x)))
        return tape.gradient(loss, [x, variable])

    expected = gradients(lambda x: layer(x, kernel), kernel)
    for want, got in zip(expected, gradients(loaded.serve, loaded.kernel), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-3)


def test_results_hold_under_the_other_onednn_setting(tmp_path):
    def build():
        x = placeholder(None, 9, 11, 4)
        tf.nn.conv2d(x, weights(3, 3, 1, 8), 1, "SAME", dilations=[2, 3])
        tf.nn.conv2d(x, weights(3, 2, 1, 4), 2, EXPLICIT)
        tf.add(tf.nn.conv2d(x, weights(2, 2, 1, 12), 1, "VALID"), weights(12))

    path = save_graph(tmp_path / "g.pb", build)
    command = [sys.executable, "-m", "graphopt", "rewrite", path, "-p", "depthwise", "--force"]
    other = "0" if IsMklEnabled() else "1"
    done = subprocess.run(
        command, env={**os.environ, "TF_ENABLE_ONEDNN_OPTS": other}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "3 applied" in done.stdout
    assert "tensorflow" not in done.stderr.lower()
