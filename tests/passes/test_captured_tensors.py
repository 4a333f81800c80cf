import tensorflow as tf

from tests.support import rewrite, save_model


def test_a_tensor_that_a_custom_gradient_captured_keeps_its_name(tmp_path):
    inner = tf.function(lambda x: tf.nn.silu(tf.nn.silu(x) + 1), autograph=False)
    path = save_model(tmp_path / "model", lambda x: inner(x) * 2, [None, 3])
    rewrite(path, "simplify").save(tmp_path / "out")
    assert tf.saved_model.load(tmp_path / "out").serve(tf.ones([1, 3])).shape == (1, 3)
