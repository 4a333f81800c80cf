import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import graphopt
from graphopt.measure import observe
from graphopt.passes.mlp_ratio.calibration import real_positions
from tests import support
from tests.support import decline_reasons, placeholder, save_graph, save_model, weights

X = weights(64, 5, 4)


def changes(result):
    return sorted(site.detail for site in result.passes[0].applied_sites)


def doubled(matrix):
    """First-layer weights whose units come in pairs, so that half of them say everything."""
    return np.concatenate([matrix, 2 * matrix], axis=-1)


def takes_a_training_step(function, variables, x):
    def loss():
        return tf.reduce_mean(tf.square(function(x)))

    with tf.GradientTape() as tape:
        before = loss()
    for variable, gradient in zip(variables, tape.gradient(before, variables), strict=True):
        variable.assign_sub(1e-3 * gradient)
    return loss() < before


FORMS = {
    "tensordot": lambda x, w: tf.tensordot(x, w, 1),
    "batched": tf.matmul,
    "einsum": lambda x, w: tf.einsum("...i,oi->...o", x, tf.transpose(w)),
    "convolution": lambda x, w: tf.nn.conv1d(x, w[None], 1, "VALID"),
}


@pytest.mark.parametrize("form", FORMS)
def test_redundant_units_go_without_loss_in_a_frozen_graph(tmp_path, form):
    def build():
        x = placeholder(None, None, 4)
        hidden = tf.nn.relu(FORMS[form](x, doubled(weights(4, 8))) + doubled(weights(8)))
        tf.add(x, FORMS[form](hidden, weights(16, 4)) + weights(4), name="y")

    path = save_graph(tmp_path / "g.pb", build)
    refitted = support.rewrite(path, "mlp-ratio:ratio=2", inputs={"x": X})
    assert changes(refitted) == ["hidden width 16 to 8"]
    assert refitted.verification.drift_expected
    assert refitted.verification.max_error < 0.03
    by_norm = graphopt.rewrite(path, "mlp-ratio:ratio=2")
    assert by_norm.verification.max_error > 0.1
    assert "needs fine-tuning" in by_norm.passes[0].notes[0]


GATES = {
    "separate": lambda x, w: (x @ w[0], x @ w[1]),
    "split": lambda x, w: tf.split(x @ w[2], 2, -1),
    "sized split": lambda x, w: tf.split(x @ w[2], [12, 12], -1),
    "sliced": lambda x, w: ((both := x @ w[2])[..., :12], both[..., 12:]),
}


@pytest.mark.parametrize("form", GATES)
def test_gated_blocks_resize_and_train(tmp_path, form):
    kernels = [tf.Variable(weights(4, size, seed=seed)) for seed, size in enumerate((12, 12, 24))]
    live = np.arange(12)[:, None] % 3 == 1
    down = tf.Variable(weights(12, 4) * live)

    def gated(x):
        gate, value = GATES[form](x, kernels)
        return (tf.nn.silu(gate) * value) @ down

    path = save_model(tmp_path / "model", gated, [None, 5, 4], kernels=kernels, down=down)
    result = support.rewrite(path, "mlp-ratio:ratio=1", tolerance=1e-5)
    assert changes(result) == ["hidden width 12 to 4"]
    loaded = tf.saved_model.load(str(result.save(tmp_path / "small")))
    trained = [*(loaded.kernels[:2] if form == "separate" else loaded.kernels[2:]), loaded.down]
    assert takes_a_training_step(loaded.serve, trained, X / 4)


@pytest.fixture(scope="module")
def shared_functions(tmp_path_factory):
    """Two blocks and two other layers, all of the same shapes, behind the same functions."""
    layers = [
        [
            tf.Variable(doubled(weights(4, 8, seed=seed)), name=f"block{seed}/up"),
            tf.Variable(weights(16, 4, seed=seed) / 4, name=f"block{seed}/down"),
        ]
        for seed in range(3)
    ]
    dense = tf.function(lambda x, w: tf.tensordot(x, w, 1), autograph=False)
    relu = tf.function(tf.nn.relu, autograph=False)

    def model(x):
        for (up, down), between in zip(layers, (relu, relu, tf.nn.softmax), strict=True):
            x += dense(between(dense(x, up)), down)
        return x

    return save_model(tmp_path_factory.mktemp("shared") / "m", model, [None, 5, 4], layers=layers)


def test_callers_of_one_function_are_told_apart(shared_functions, tmp_path, monkeypatch):
    monkeypatch.setattr(observe, "_OBSERVED_BYTES", 10_000)
    result = support.rewrite(shared_functions, "mlp-ratio:ratio=2", inputs={"x": X})
    assert changes(result) == ["hidden width 16 to 8"] * 2
    assert result.verification.max_error < 0.03
    assert "320 samples" in result.passes[0].notes[0]
    scoped = support.rewrite(shared_functions, "mlp-ratio:ratio=1,scope=block1/")
    loaded = tf.saved_model.load(str(scoped.save(tmp_path / "scoped")))
    assert [up.shape[1] for up, _ in loaded.layers] == [16, 4, 16]


@settings(max_examples=3)
@given(st.floats(4.2, 9))
def test_widening_keeps_the_function(shared_functions, ratio):
    result = graphopt.rewrite(shared_functions, f"mlp-ratio:ratio={ratio}", tolerance=1e-5)
    assert changes(result) == [f"hidden width 16 to {round(4 * ratio)}"] * 2


def test_keras_3_keeps_its_classifier_and_its_training_endpoint(tmp_path):
    x = inputs = keras.Input((5, 4), name="x")
    y = keras.layers.Dropout(0.1)(keras.layers.Dense(16, "gelu")(x))
    x = keras.layers.Dense(4)(y) + x
    x = keras.layers.Dense(2)(keras.layers.Dense(4, "relu")(x))
    model = keras.Model(inputs, x)
    archive = keras.export.ExportArchive()
    archive.track(model)
    for name, training in (("serve", False), ("noisy", True)):
        spec = tf.TensorSpec([None, 5, 4], name="x")
        archive.add_endpoint(name, lambda x, t=training: model(x, training=t), [spec])
    archive.write_out(str(tmp_path / "model"), verbose=False)
    result = support.rewrite(tmp_path / "model", "mlp-ratio:ratio=1", signature="serve")
    assert changes(result) == ["hidden width 16 to 4"]
    loaded = tf.saved_model.load(str(result.save(tmp_path / "small")))
    assert not any(16 in variable.shape for variable in loaded.variables)
    assert loaded.noisy(X).shape == (64, 5, 2)
    assert takes_a_training_step(loaded.serve, list(loaded.trainable_variables), X)


@pytest.mark.parametrize("legacy", [False, True])
def test_keras_2_traces_and_optimizer_slots_follow(tmp_path, legacy):
    keras2 = pytest.importorskip("tf_keras")
    layers = keras2.layers
    model = keras2.Sequential(
        [
            layers.InputLayer((5, 4), name="x"),
            layers.Dense(16, kernel_regularizer="l2"),
            layers.Activation("gelu"),
            layers.Dropout(0.1),
            layers.Dense(4),
        ]
    )
    optimizer = (keras2.optimizers.legacy if legacy else keras2.optimizers).Adam()
    model.compile(optimizer, "mse")
    optimizer.apply_gradients((variable + 1, variable) for variable in model.trainable_variables)
    model.save(tmp_path / "model", save_format="tf")
    result = support.rewrite(tmp_path / "model", "mlp-ratio:ratio=2")
    stored = result.model.weights
    assert sum(8 in stored.shape(key) for key in stored.keys()) == 9  # noqa: SIM118
    loaded = tf.saved_model.load(str(result.save(tmp_path / "small")))
    assert loaded(X, training=True).shape == X.shape
    assert getattr(loaded, "layer_with_weights-1")(weights(2, 5, 8)).shape == (2, 5, 4)
    assert takes_a_training_step(loaded, list(loaded.trainable_variables), X)
    (output,) = support.run(tmp_path / "small", x=X).values()
    np.testing.assert_allclose(keras2.models.load_model(tmp_path / "small")(X), output, atol=1e-5)


def test_a_block_in_a_loop_is_ranked_by_norm(tmp_path):
    up, down = (
        tf.Variable(weights(4, 8)),
        tf.Variable(weights(8, 4) * (np.arange(8) % 2)[:, None], dtype=tf.float32),
    )

    def repeated(x):
        step = lambda i, x: (i + 1, tf.tanh(x @ up) @ down)  # noqa: E731
        return tf.while_loop(lambda i, _: i < 3, step, (0, x))[1]

    path = save_model(tmp_path / "model", repeated, [None, 5, 4], up=up, down=down)
    result = support.rewrite(path, "mlp-ratio:ratio=1", inputs={"x": X}, tolerance=1e-5)
    assert changes(result) == ["hidden width 8 to 4"]
    assert "run in a loop" in result.passes[0].notes[0]


def test_padding_does_not_move_the_fit(tmp_path):
    def build():
        tokens = tf.gather(weights(20, 4), placeholder(None, None, name="ids", dtype=tf.int32))
        mask = placeholder(None, None, name="mask")
        output = tf.nn.gelu(tokens @ weights(4, 16)) @ weights(16, 4) + weights(4)
        tf.multiply(output, mask[..., None], name="y")

    path = save_graph(tmp_path / "g.pb", build)
    ids = np.random.default_rng(0).integers(1, 20, (10, 6))

    mask = np.arange(30)[None].repeat(10, 0) < 6

    def output(filler):
        padded = np.pad(ids, [(0, 0), (0, 24)], constant_values=filler)
        feeds = {"ids": padded, "mask": mask.astype(np.float32)}
        result = graphopt.rewrite(path, "mlp-ratio:ratio=1", inputs=feeds, verify=False)
        assert "60 samples (240 padding positions left out)" in result.passes[0].notes[0]
        return support.run(result.model, ids=ids, mask=np.ones(ids.shape))["y"]

    np.testing.assert_allclose(output(0), output(7), atol=1e-4)


def test_the_fit_favours_the_token_that_the_output_reads(tmp_path):
    def build():
        hidden = tf.nn.relu(placeholder(None, 8, 4) @ weights(4, 16))
        tf.identity((hidden @ weights(16, 4) + weights(4))[:, 0], name="y")

    x = weights(100, 8, 4)
    x[:, 0] = weights(100, 1) / 10 + weights(4)  # Four units are enough for these alone.
    result = graphopt.rewrite(
        save_graph(tmp_path / "g.pb", build), "mlp-ratio:ratio=1", inputs={"x": x}
    )
    assert result.verification.max_error < 0.15


def test_padding_is_found_without_a_mask_and_segments_are_no_mask():
    ids = np.array([[5, 7, 9, 2], [5, 2, 0, 0], [5, 8, 2, 0]])
    segments = np.array([[0, 0, 1, 1]] * 3)
    (real,) = real_positions({"ids": ids, "segments": segments})
    np.testing.assert_array_equal(real, ids != 0)
    (real,) = real_positions({"ids": ids[:, ::-1], "mask": ids[:, ::-1] != 0})
    np.testing.assert_array_equal(real, ids[:, ::-1] != 0)


def project(hidden, seed=0):
    return hidden @ weights(hidden.shape[-1], 4, seed=seed)


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        (lambda h: project(h - tf.reduce_mean(h, -1, True)), "mixes the units"),
        (lambda h: [project(h), tf.identity(h)], "an input or an output"),
        (lambda h: [project(h), project(h, 1)], "more than one dense layer"),
        (lambda h: [project(h), tf.argmax(h, 1)], "depends on the order"),
        (lambda h: project(tf.nn.relu(h @ weights(8, 16))), "shares a layer"),
        (lambda h: tf.nn.relu(project(h) @ weights(4, 2)) @ weights(2, 4), "no wider"),
    ],
)
def test_declines_say_why(tmp_path, rest, reason):
    path = save_graph(
        tmp_path / "g.pb", lambda: rest(tf.nn.relu(placeholder(None, 4) @ weights(4, 8)))
    )
    result = graphopt.rewrite(path, "mlp-ratio:ratio=1")
    (found,) = decline_reasons(result)
    assert reason in found


@pytest.mark.parametrize(
    ("options", "message"),
    [("ratio=0", "positive"), ("ratio=1e12", "smaller"), ("ratio=1,scope=(", "regular expression")],
)
def test_bad_options_are_explained(shared_functions, options, message):
    with pytest.raises(graphopt.InputError, match=message):
        graphopt.rewrite(shared_functions, f"mlp-ratio:{options}")
