import keras
import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import decline_reasons, op_counts, rewrite, run, save_model, weights

PASSES = ("simplify", "fuse-lstm")


def saved(path, layer, shape=(None, None, 3), call=lambda layer, x: layer(x)):
    call(layer, np.zeros((1, 2, 3), np.float32))
    for seed, variable in enumerate(layer.trainable_weights):
        variable.assign(weights(*variable.shape, seed=seed) / 2)
    held = [variable.value for variable in layer.variables]

    def serve(x):
        return {f"y{i}": y for i, y in enumerate(tf.nest.flatten(call(layer, x)))}

    return save_model(path / "model", serve, list(shape), held=held)


def loops(model):
    return op_counts(model)["While"] + op_counts(model)["StatelessWhile"]


@pytest.mark.parametrize("shape", [(None, None, 3), (2, 5, 3)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"return_sequences": True, "return_state": True},
        {"go_backwards": True, "use_bias": False},
    ],
)
def test_an_lstm_becomes_one_op(tmp_path, options, shape):
    result = rewrite(saved(tmp_path, keras.layers.LSTM(5, **options), shape), *PASSES)
    assert (op_counts(result.model)["BlockLSTMV2"], loops(result.model)) == (1, 0)
    assert [caveat.kind for caveat in result.caveats] == ["baked-weights"]


def test_each_direction_keeps_its_own_weights(tmp_path):
    layer = keras.layers.Bidirectional(keras.layers.LSTM(4, return_sequences=True))
    assert op_counts(rewrite(saved(tmp_path, layer), *PASSES).model)["BlockLSTMV2"] == 2


def test_lowered_lists_are_no_obstacle(tmp_path):
    model = saved(tmp_path, keras.layers.LSTM(4, return_sequences=True))
    assert loops(rewrite(model, "simplify", "lower-lists", "fuse-lstm").model) == 0


@pytest.mark.parametrize(
    "layer",
    [lambda: keras.layers.GRU(4), lambda: keras.layers.LSTM(4, activation="relu")],
    ids=["gru", "relu"],
)
def test_another_cell_stays(tmp_path, layer):
    assert loops(graphopt.rewrite(saved(tmp_path, layer()), PASSES, verify=False).model) == 1


def test_a_masked_layer_stays(tmp_path):
    model = saved(tmp_path, keras.layers.LSTM(4), call=lambda f, x: f(x, mask=x[:, :, 0] > 0))
    assert loops(graphopt.rewrite(model, PASSES, verify=False).model) == 1


def test_both_loaders_get_the_fused_form(tmp_path):
    fused = rewrite(saved(tmp_path, keras.layers.LSTM(4)), *PASSES).model.save(tmp_path / "out")
    loaded = tf.saved_model.load(str(fused))
    assert "BlockLSTMV2" in str(loaded.signatures["serving_default"].graph.as_graph_def())


def test_a_limit_may_exceed_int32(tmp_path):
    model = by_hand(
        tmp_path, lambda x: x[0, :, :2], tf.int64, lambda t, count: (t < count) & (t < 4)
    )
    fused = graphopt.rewrite(model, PASSES, verify=False).model
    feeds = {"x": weights(4, 3, 3), "count": np.array(2**63 - 1)}
    assert loops(fused) == 0
    np.testing.assert_allclose(run(fused, **feeds)["h"], run(model, **feeds)["h"], atol=1e-6)


def by_hand(path, state_of, dtype=tf.int32, goes_on=lambda t, count: t < count):
    kernel, recurrent = weights(3, 8), weights(2, 8)

    def serve(x, count):
        def step(t, state, memory):
            gates = tf.gather(x, t) @ kernel + state @ recurrent + weights(8)
            enter, candidate, forget, leave = tf.split(gates, 4, 1)
            memory = tf.sigmoid(forget) * memory + tf.sigmoid(enter) * tf.tanh(candidate)
            return t + 1, tf.sigmoid(leave) * tf.tanh(memory), memory

        start = (tf.zeros([], dtype), state_of(x), 2 * state_of(x))
        shapes = (tf.TensorShape([]), *[tf.TensorShape([None, 2])] * 2)
        ends = tf.while_loop(lambda t, *_: goes_on(t, count), step, start, shapes)
        return dict(zip("thc", ends, strict=True))

    return save_model(path / "model", serve, [4, None, 3], tf.TensorSpec([], dtype))


def test_any_count_of_steps_gives_the_same(tmp_path):
    model, x = by_hand(tmp_path, lambda x: x[0, :, :2]), weights(4, 3, 3)
    fused = graphopt.rewrite(model, PASSES, verify=False).model
    assert loops(fused) == 0
    for count in np.int32([-1, 0, 1, 4]):
        for rows in (x, x[:, :0]):
            want, got = (run(each, x=rows, count=np.array(count)) for each in (model, fused))
            for name in want:
                np.testing.assert_allclose(got[name], want[name], atol=1e-6, strict=True)
    with pytest.raises(graphopt.InputError):
        run(fused, x=x, count=np.array(5, np.int32))


def test_a_state_that_is_broadcast_is_declined(tmp_path):
    result = graphopt.rewrite(by_hand(tmp_path, lambda _: tf.ones([1, 2])), PASSES, verify=False)
    assert "the state may be broadcast" in decline_reasons(result)
