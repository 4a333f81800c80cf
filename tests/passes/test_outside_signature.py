"""A SavedModel's other attributes and functions, and what a pass says about its variables."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import graphopt
from graphopt.rewriting import Any, Op, apply_rules, rule
from graphopt.rewriting.context import Settings
from graphopt.rewriting.pipeline import run_pass
from graphopt.rewriting.registry import Pass
from tests.support import op_counts, placeholder, save_graph, save_model, weights

X = weights(2, 4, 4, 8)
BAKING = [
    "fold-affine",
    "freeze",
    "weight-layout:min_size=1",
    "winograd:tile=2,min_channels=1",
    "merge-products",
    "fuse-layer-norm",
]


def rewritten(path, *passes):
    result = graphopt.rewrite(path, passes, verify=False)
    return result, tf.saved_model.load(result.save(path.with_name("after"), force=True))


def caveats(result):
    return {caveat for report in result.passes for caveat in report.caveats}


def served(loaded):
    return loaded.signatures["serving_default"](x=tf.constant(X))["output_0"]


def network(folder, with_setter):
    """It has work for each pass that bakes in weights."""
    parts = [tf.Variable(weights(*s)) for s in [(3, 3, 8, 8), (8,), (1, 8), (8, 3), (8, 2)]]
    kernel, scale, gamma, first, second = parts

    def serve(x):
        x = tf.reshape(tf.nn.conv2d(x, kernel, 1, "SAME") * scale, [-1, 8])
        x = tf.nn.batch_normalization(x, *tf.nn.moments(x, [1], keepdims=True), None, gamma, 0.1)
        return tf.concat([x @ first, x @ second], 1)

    @tf.function(input_signature=[tf.TensorSpec([])], autograph=False)
    def grow(amount):
        for part in parts:
            part.assign(part * part * amount)

    extra = {"grow": grow} if with_setter else {}
    return save_model(folder / "before", serve, X.shape, parts=parts, **extra)


@pytest.fixture(scope="module")
def settable(tmp_path_factory):
    return network(tmp_path_factory.mktemp("settable"), with_setter=True)


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    return network(tmp_path_factory.mktemp("fixed"), with_setter=False)


@pytest.mark.parametrize("name", BAKING)
def test_a_setter_keeps_working(settable, name):
    result, after = rewritten(settable, name, "store-weights:min_bytes=16")
    before = tf.saved_model.load(settable)
    for model in (before, after):
        model.grow(0.5)
    np.testing.assert_allclose(served(after), served(before), atol=1e-4)
    assert caveats(result) == set()


@pytest.mark.parametrize("name", [*BAKING, "mlp"])
def test_baking_in_a_weight_is_a_caveat(fixed, tmp_path, name):
    if name == "mlp":
        up, down = tf.Variable(weights(8, 32)), tf.Variable(weights(32, 8))
        mlp = lambda x: tf.nn.relu(x @ up) @ down  # noqa: E731
        fixed, name = save_model(tmp_path / "m", mlp, [2, 8], a=up, b=down), "mlp-ratio:ratio=2"
    result = graphopt.rewrite(fixed, [name, "drop-unread-weights"], verify=False)
    assert [caveat.kind for caveat in caveats(result)] == ["baked-weights"]
    assert result.passes[0].caveats


def test_folding_constants_is_no_caveat(tmp_path):
    path = save_graph(tmp_path / "g.pb", lambda: placeholder(2, 4) @ weights(4, 3) * weights(3))
    result = graphopt.rewrite(path, "fold-affine", verify=False)
    assert (result.passes[0].applied, caveats(result)) == (1, set())


@pytest.mark.parametrize("declines", [False, True])
def test_the_engine_records_the_caveat_for_any_rule_that_commits(fixed, declines):
    @rule(Op("Conv2D", Any("x"), Any("kernel"), name="conv"))
    def bake(rw, conv, x, kernel):
        if kernel.node.op == "Const":
            return None
        baked = rw.like(conv, [x, rw.const(rw.weight(kernel))])
        rw.require(not declines, "it was only a look")
        return baked.output()

    own = Pass("own", "exact", "inference", "", {}, lambda context: apply_rules(context, [bake]))
    report = run_pass(graphopt.load(fixed).program, own, {}, Settings())
    assert len(report.caveats) == (0 if declines else 1)


def in_a_branch(scale, x):
    tf.cond(x[0, 0] > -99, lambda: scale.assign(x[0]), lambda: scale.read_value())


def in_a_loop(scale, x):
    step = tf.function(lambda i: (scale.scatter_nd_update([[i]], [x[0, i]]), i + 1)[1:])
    tf.while_loop(lambda i: i < 3, step, [0])


def running_average(scale, x):
    scale.assign(0.9 * scale + 0.1 * tf.math.reduce_std(x, 0))


@pytest.mark.parametrize("write", [in_a_branch, in_a_loop, running_average])
def test_only_what_an_exported_function_writes_stays_a_variable(tmp_path, write):
    scale, kernel = tf.Variable(weights(8), trainable=False), tf.Variable(weights(8, 8))
    holder = tf.Module()
    holder.update = tf.function(lambda x: write(scale, x), [tf.TensorSpec([3, 8])], autograph=False)
    path = save_model(
        tmp_path / "m", lambda x: x @ kernel * scale, X.shape, s=scale, k=kernel, holder=holder
    )
    result, after = rewritten(path, "freeze", "fold-affine", "drop-unread-weights")
    before = tf.saved_model.load(path)
    for model in (before, after):
        model.holder.update(weights(3, 8))
    np.testing.assert_allclose(served(after), served(before), atol=1e-5)
    assert op_counts(result.model)["ReadVariableOp"] == 1


def keras_model(library):
    layers = library.layers
    model = library.Sequential(
        [
            library.Input(X.shape[1:], name="x"),
            *(layers.Conv2D(4, 1), layers.BatchNormalization(), layers.ReLU(), layers.Flatten()),
            *(layers.Dropout(0.5), layers.Dense(5), layers.BatchNormalization()),
        ]
    )
    model.compile("adam", "mse")
    model.train_on_batch(X, weights(2, 5))
    return model


def with_both_modes(model, path, **functions):
    call = tf.function(lambda x, training: model(x, training=training), autograph=False)
    for training in (False, True):
        call.get_concrete_function(tf.TensorSpec(X.shape), training)
    parts = [variable.value for variable in model.variables]
    return save_model(path, lambda x: model(x), X.shape, parts=parts, call=call, **functions)


@pytest.mark.parametrize(
    ("library", "save"),
    [(tf_keras, lambda m, path: m.save(path)), (keras, with_both_modes)],
    ids=["keras2", "keras3"],
)
def test_traces_in_training_mode_do_not_stop_folding(tmp_path, library, save):
    save(keras_model(library), tmp_path / "m")
    result = graphopt.rewrite(tmp_path / "m", ["simplify", "fold-affine"], verify=False)
    assert op_counts(result.model).keys().isdisjoint({"Rsqrt", "FusedBatchNormV3", "Mul"})
    assert [caveat.kind for caveat in caveats(result)] == ["baked-weights"]


def test_an_exported_training_step_keeps_its_statistics_too(tmp_path):
    model = keras_model(keras)

    @tf.function(input_signature=[tf.TensorSpec(X.shape)], autograph=False)
    def train(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x, training=True) ** 3)
        first = model.trainable_variables[0]
        first.assign_sub(0 * tape.gradient(loss, first))

    path = with_both_modes(model, tmp_path / "m", train=train)
    _, after = rewritten(path, "simplify", "fold-affine", "freeze")
    before = tf.saved_model.load(path)
    untrained = served(before)
    for loaded in (before, after):
        loaded.train(9 * X)
    assert np.abs(served(before) - untrained).max() > 1e-3
    np.testing.assert_allclose(served(after), served(before), atol=1e-5)


def test_metadata_stays_and_containers_keep_their_places(tmp_path):
    large = [tf.Variable(weights(8, 200, seed=seed)) for seed in range(4)]
    temperature, table = tf.Variable(2.0), tf.Variable(weights(50, 50))
    tracked = {
        "labels": tf.Variable(["cat", "dog"]),
        "table": table,
        "temperature": temperature,
        "listed": [large[0], tf.Variable(7), large[1]],
        "paired": (large[2], tf.Variable(True)),
        "keyed": {"0": large[0], "1": tf.Variable(0.5)},
        "plain": large[3],
    }
    serve = lambda x: sum(tf.tanh(x @ kernel / temperature) for kernel in large)  # noqa: E731
    path = save_model(tmp_path / "m", serve, X.shape, **tracked)
    result, after = rewritten(path, "fold-affine", "drop-unread-weights")
    assert after.labels.numpy().tolist() == [b"cat", b"dog"]
    np.testing.assert_array_equal(after.table, table)
    assert after.temperature.numpy() == 2
    assert [v.numpy().tolist() for v in after.listed] == [[], 7, []]
    assert [v.numpy().tolist() for v in after.paired] == [[], True]
    assert {key: v.numpy().tolist() for key, v in after.keyed.items()} == {"0": [], "1": 0.5}
    assert not hasattr(after, "plain")
    assert result.passes[1].caveats == result.passes[0].caveats
    np.testing.assert_allclose(served(after), served(tf.saved_model.load(path)), atol=1e-4)


def test_a_calibration_that_stores_statistics_is_a_setter(tmp_path):
    kernel, scale, shift = (tf.Variable(weights(*shape)) for shape in [(4, 4), (4,), (1, 4)])

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def calibrate(batch):
        mean, variance = tf.nn.moments(batch, [0])
        scale.assign(tf.math.rsqrt(variance + 1e-3))
        shift.assign(mean[None])

    parts = {"kernel": kernel, "scale": scale, "shift": shift, "calibrate": calibrate}
    before = save_model(tmp_path / "before", lambda x: x @ kernel * scale + shift, [2, 4], **parts)
    result = graphopt.rewrite(before, ["simplify", "fold-affine", "freeze"], verify=False)
    answers = []
    for path in (before, result.save(tmp_path / "after")):
        loaded = tf.saved_model.load(str(path))
        loaded.calibrate(weights(5, 4))
        answers.append(loaded.serve(weights(2, 4)))
    np.testing.assert_allclose(*answers, atol=1e-5)
