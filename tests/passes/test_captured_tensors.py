import tensorflow as tf

from tests.support import op_counts, rewrite, save_model, weights


def test_a_tensor_that_a_custom_gradient_captured_keeps_its_name(tmp_path):
    inner = tf.function(lambda x: tf.nn.silu(tf.nn.silu(x) + 1), autograph=False)
    path = save_model(tmp_path / "model", lambda x: inner(x) * 2, [None, 3])
    rewrite(path, "simplify").save(tmp_path / "out")
    assert tf.saved_model.load(tmp_path / "out").serve(tf.ones([1, 3])).shape == (1, 3)


def test_a_batch_norm_whose_result_was_captured_still_folds(tmp_path):
    def serve(x):
        x = tf.nn.conv2d(x, weights(1, 1, 3, 4), 1, "SAME")
        parts = (weights(4, seed=seed) ** 2 for seed in range(4))
        return tf.nn.silu(tf.compat.v1.nn.fused_batch_norm(x, *parts, is_training=False)[0])

    result = rewrite(
        save_model(tmp_path / "model", serve, [None, 2, 2, 3]), "simplify", "fold-affine"
    )
    assert op_counts(result.model)["FusedBatchNormV3"] == 0
