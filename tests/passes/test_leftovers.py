"""The passes for what a training machine leaves in a model."""

import gc

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.loops import assert_same_gradients, repeat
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


def test_clear_devices(tmp_path):
    def build():
        with tf.device("/job:worker/device:GPU:3"):
            tf.sin(placeholder(2))

    result = graphopt.rewrite(save_graph(tmp_path / "g.pb", build), "clear-devices", verify=False)
    np.testing.assert_allclose(
        run(result.model, x=weights(2))["Sin"], np.sin(weights(2)), rtol=1e-6
    )
    assert {node.device for node in result.model.program.main} == {""}


def test_split_groups_keeps_the_gradients(tmp_path):
    kernel = tf.Variable(weights(3, 3, 2, 9))
    grouped = tf.function(lambda x: tf.nn.conv2d(x, kernel, 2, "SAME"), jit_compile=True)
    model = save_model(tmp_path / "m", lambda x: grouped(x), [None, 5, 5, 6], kernel=kernel)
    result = rewrite(model, "split-groups")
    assert op_counts(result.model)["Conv2D"] == 3
    assert_same_gradients(model, result.save(tmp_path / "n"), x=weights(2, 5, 5, 6))


def test_channels_last_cancels_the_transposes_of_a_residual_block(tmp_path):
    def serve(images):
        x = tf.pad(tf.transpose(images, [0, 3, 1, 2]), [[0, 0], [0, 0], [1, 0], [0, 2]])
        pads = [[0, 0], [0, 0], [1, 1], [2, 0]]
        y = tf.nn.conv2d(x, weights(3, 3, 4, 4), 1, pads, data_format="NCHW")
        statistics = weights(4), weights(4, seed=1), weights(4, seed=2), weights(4) ** 2
        y = tf.compat.v1.nn.fused_batch_norm(y, *statistics, data_format="NCHW", is_training=False)
        y = tf.concat([tf.nn.relu(y[0] + x) * weights(4, 1, 1), x], 1)
        y = tf.nn.avg_pool2d(y, [2, 3], [1, 2], "SAME", data_format="NCHW")
        return tf.reduce_mean(y, [2, 3])

    model = save_model(tmp_path / "m", tf.function(serve, jit_compile=True), [None, 5, 6, 4])
    result = rewrite(model, "channels-last")
    assert op_counts(result.model)["Transpose"] == 0
    assert "NCHW" not in result.model.to_text()


def has_lists(model):
    return any("TensorList" in op for op in op_counts(model))


def test_lower_lists_in_nested_loops_with_a_dynamic_batch(tmp_path):
    kernel = tf.Variable(weights(3, 3))

    def serve(x):
        states = tf.scan(lambda state, row: tf.tanh(state @ kernel + row), x)
        return tf.map_fn(lambda rows: tf.concat([rows, rows * 2], 1), states)

    model = save_model(tmp_path / "m", serve, [None, None, 3], kernel=kernel)
    result = rewrite(model, "lower-lists")
    assert not has_lists(result.model)
    assert_same_gradients(model, result.save(tmp_path / "n"), x=weights(4, 2, 3))


def test_a_list_that_grows_out_of_step_is_declined(tmp_path):
    def serve(x):
        rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        return repeat(3, lambda i, rows: rows.write(2 * i, x), rows).stack()

    result = rewrite(save_model(tmp_path / "m", serve, [2]), "lower-lists")
    assert has_lists(result.model)
    assert "grows as it is written" in min(decline_reasons(result))


@pytest.mark.parametrize("mode", ["lstm", "gru"])
def test_a_cudnn_layer_computes_what_keras_does(mode, tmp_path):
    """The weights are packed as Keras packs them for a GPU. The second row is cut short."""
    layer = {"lstm": tf.keras.layers.LSTM, "gru": tf.keras.layers.GRU}[mode]
    both = tf.keras.layers.Bidirectional(layer(4, return_sequences=True))
    x, lengths = weights(2, 5, 3), [5, 3]
    both.build(x.shape)
    for seed, variable in enumerate(both.trainable_weights):
        variable.assign(weights(*variable.shape, seed=seed))
    order = [0, 1, 2, 3] if mode == "lstm" else [1, 0, 2]
    matrices, biases = [], []
    for half in (both.forward_layer, both.backward_layer):
        kernel, recurrent, bias = (variable.numpy() for variable in half.trainable_weights)
        pair = [np.zeros_like(bias), bias] if mode == "lstm" else bias
        matrices += [np.split(m.T, len(order))[g] for m in (kernel, recurrent) for g in order]
        biases += [np.split(b, len(order))[g] for b in pair for g in order]

    def build():
        state = tf.zeros([2, 2, 4])
        packed = np.concatenate([part.ravel() for part in matrices + biases])
        steps = tf.raw_ops.CudnnRNNV3(
            input=placeholder(2, 5, 3),
            input_h=state,
            input_c=state,
            params=packed,
            sequence_lengths=lengths,
            rnn_mode=mode,
            direction="bidirectional",
            time_major=False,
        )
        tf.identity(steps.output, name="y")

    graph = save_graph(tmp_path / "g.pb", build)
    assert [b.remedy for b in graphopt.inspect(graph, "cpu").blockers] == ["portable-rnn"]
    result = graphopt.rewrite(graph, "portable-rnn", verify=False)
    expected = both(x, mask=tf.sequence_mask(lengths))
    np.testing.assert_allclose(run(result.model, x=x)["y"], expected, atol=1e-5)

    with tf.GradientTape() as tape:
        tape.watch(source := tf.constant(x))
        loss = tf.sin(both(source, mask=tf.sequence_mask(lengths)))
    expected = tape.gradient(loss, source)
    written = tf.compat.v1.GraphDef.FromString(result.save(tmp_path / "after.pb").read_bytes())
    gc.collect()  # An earlier graph still holds the name of the loop's gradient.
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        source, y = tf.import_graph_def(written, return_elements=["x:0", "y:0"], name="")
        found = session.run(tf.gradients(tf.sin(y), source)[0], {source: x})
    np.testing.assert_allclose(found, expected, atol=1e-4)
