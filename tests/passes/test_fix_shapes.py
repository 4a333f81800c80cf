import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import op_counts, placeholder, rewrite, run, save_graph, save_model, weights


def convolution_model(path, shape):
    kernel = tf.Variable(weights(3, 3, 2, 4))
    block = tf.function(lambda x: tf.nn.conv2d(x, kernel, 2, "SAME"))

    def serve(x):
        turn = lambda i, h: (i + 1, tf.tanh(h))  # noqa: E731
        return {"y": tf.while_loop(lambda i, _: i < 2, turn, (0, block(x)))[1]}

    return save_model(path, serve, shape, kernel=kernel)


def loaded_shapes(path):
    serve = tf.saved_model.load(str(path)).signatures["serving_default"]
    shapes = serve.structured_input_signature[1]["x"].shape, serve.structured_outputs["y"].shape
    return tuple(tuple(shape) for shape in shapes)


@pytest.mark.parametrize(
    ("before", "wanted", "output"),
    [
        ([None, None, None, 2], (1, 8, 6, 2), (1, 4, 3, 4)),
        ([1, 8, 8, 2], (3, 12, 10, 2), (3, 6, 5, 4)),
        ([1, 8, 8, 2], (None, 8, 8, 2), (None, 4, 4, 4)),
    ],
    ids=["pinned", "changed", "freed"],
)
def test_the_shape_reaches_the_outputs_in_both_loaders(tmp_path, before, wanted, output):
    result = rewrite(convolution_model(tmp_path / "m", before), "fix-shapes", shapes={"x": wanted})
    signature = result.model.signatures["serving_default"]
    assert (signature.inputs["x"].shape, signature.outputs["y"].shape) == (wanted, output)
    assert loaded_shapes(result.save(tmp_path / "out")) == (wanted, output)
    x = weights(*(size or 5 for size in wanted))
    expected = tf.tanh(tf.tanh(tf.nn.conv2d(x, weights(3, 3, 2, 4), 2, "SAME")))
    np.testing.assert_allclose(run(result.model, x=x)["y"], expected, atol=1e-5)


def test_the_exported_function_keeps_its_own_shapes(tmp_path):
    path = convolution_model(tmp_path / "m", [None, None, None, 2])
    rewrite(path, "fix-shapes:x=1,8,8,2", "simplify").save(tmp_path / "out")
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    assert loaded.serve(weights(2, 4, 6, 2))["y"].shape == (2, 2, 3, 4)


def test_pinned_sizes_fold(tmp_path):
    def build():
        x = placeholder(None, None)
        tf.divide(x, tf.cast(tf.shape(x)[1], tf.float32), "y")

    model = rewrite(save_graph(tmp_path / "g.pb", build), "fix-shapes:x=2,5", "simplify").model
    assert "Shape" not in op_counts(model)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("fix-shapes", "needs a shape"),
        ("fix-shapes:z=1,6", "no input named z"),
        ("fix-shapes:x=1,six", "Cannot read the shape"),
        ("fix-shapes:x=2,6", "hard-codes a size"),
    ],
)
def test_a_shape_that_cannot_work_is_refused(tmp_path, spec, message):
    path = save_graph(tmp_path / "g.pb", lambda: tf.reshape(placeholder(1, 6), [2, 3]))
    with pytest.raises(graphopt.InputError, match=message):
        graphopt.rewrite(path, spec, verify=False)


@pytest.mark.parametrize("shape", ["1,8,8,5", "1,8,8"])
def test_a_shape_that_the_weights_do_not_fit_is_refused(tmp_path, shape):
    path = convolution_model(tmp_path / "m", [None, None, None, 2])
    with pytest.raises(graphopt.InputError, match=r"Conv2D.* does not accept"):
        graphopt.rewrite(path, f"fix-shapes:x={shape}", verify=False)
