import keras
import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import weights

IMAGES = weights(40, 8, 8, 4)
LABELS = np.arange(40) % 3


@pytest.fixture(params=["keras", "tf_keras"])
def framework(request):
    return pytest.importorskip(request.param)


def twins(framework, dropout=0.25):
    """Two models with the same weights and the same random streams."""
    layers = framework.layers

    def build():
        tf.random.set_seed(0)
        images = framework.Input((8, 8, 4))
        x = layers.Conv2D(8, 3, groups=4, use_bias=False, activity_regularizer="l2")(images)
        x = layers.Activation("tanh")(layers.BatchNormalization(momentum=0.8)(x))
        x = layers.Dropout(dropout, seed=7)(layers.GlobalAveragePooling2D()(x))
        model = framework.Model(images, layers.Dense(3, activation="softmax")(x))
        model.compile(framework.optimizers.SGD(0.1, 0.9), "sparse_categorical_crossentropy")
        # Built later, it would cost a second trace, for which Keras 2 gives dropout another seed.
        model.optimizer.build(model.trainable_variables)
        return model

    first, second = build(), build()
    second.set_weights(first.get_weights())
    return first, second


def assert_same_weights(first, second):
    for expected, actual in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def twenty_steps(model, forward):
    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            scores = forward(x, training=True)
            loss = tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(y, scores))
            loss += tf.add_n(model.losses)
        variables = model.trainable_variables
        model.optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    return [step(IMAGES[i : i + 4], LABELS[i : i + 4]).numpy() for i in range(20)]


def test_a_custom_loop_trains_alike(framework):
    plain, model = twins(framework)
    fast = graphopt.accelerate(model, (IMAGES[:2],), ["depthwise"], train=True)
    assert fast.passes[0].applied == 1
    assert any("gradient" in found.name for found in fast.verification.differences)
    assert_same_weights(plain, model)
    np.testing.assert_allclose(twenty_steps(model, fast), twenty_steps(plain, plain), rtol=1e-4)
    assert_same_weights(plain, model)
    np.testing.assert_allclose(fast(IMAGES[:3]), plain(IMAGES[:3]), atol=1e-4)


def test_fit_trains_alike_and_leaves_the_model_as_it_was(framework, tmp_path):
    plain, model = twins(framework)
    fast = graphopt.accelerate(model, (IMAGES[:2],), ["depthwise"], train=True)
    options = {"batch_size": 9, "epochs": 4, "shuffle": False, "verbose": 0}
    kind, used = type(model), []
    dispatch = fast._call
    fast._call = tf.autograph.experimental.do_not_convert(
        lambda *call: used.append(True) or dispatch(*call)
    )
    actual = fast.fit(IMAGES, LABELS, **options).history["loss"]
    assert used
    expected = plain.fit(IMAGES, LABELS, **options).history["loss"]
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
    assert_same_weights(plain, model)
    assert (type(model), model.train_function) == (kind, None)
    model.save(tmp_path / "model.keras")
    assert_same_weights(plain, framework.models.load_model(tmp_path / "model.keras"))


def test_freezing_a_layer_later_takes_effect():
    _, model = twins(keras)
    fast = graphopt.accelerate(model, (IMAGES[:2],), ["depthwise"], train=True, verify=False)
    norm = model.layers[2]
    norm.trainable = False
    fast(IMAGES[:2], training=True)
    assert not norm.moving_mean.numpy().any()


def test_an_enclosing_layer_hands_training_down(framework):
    _, model = twins(framework)
    fast = graphopt.accelerate(model, (IMAGES[:2],), ["depthwise"], verify=False)

    class Outer(framework.layers.Layer):
        def call(self, x):
            return fast(x)

    outer, mean = Outer(), model.layers[2].moving_mean
    outer(IMAGES[:2], training=False)
    assert not mean.numpy().any()
    outer(IMAGES[:2], training=True)
    assert mean.numpy().any()


def test_masks_go_in_and_come_out(framework):
    layers = framework.layers
    sequences = weights(2, 3, 4) * [[[1], [1], [0]], [[1], [0], [0]]]
    masked = layers.Masking()(sequences.astype("f"))
    pool = framework.Sequential([layers.Dense(2), layers.GlobalAveragePooling1D()])
    fast = graphopt.accelerate(pool, (masked,), ["simplify"])
    np.testing.assert_allclose(fast(masked), pool(masked), atol=1e-6)
    masking = framework.Sequential([layers.Masking(), layers.Dense(2)])
    result = graphopt.accelerate(masking, (sequences,), ["simplify"])(sequences)
    np.testing.assert_array_equal(result._keras_mask, masked._keras_mask)


def test_a_model_that_needs_its_batch_size_is_traced_for_each():
    class Flatten(keras.Model):
        def call(self, x):
            return {"flat": tf.reshape(x, [int(x.shape[0]), -1]), "none": None}

    fast = graphopt.accelerate(Flatten(), (IMAGES[:2],), ["simplify"])
    assert fast(IMAGES[:5])["flat"].shape == (5, 256)
