import numpy as np
import tensorflow as tf

import graphopt
from tests.support import decline_reasons, op_counts, placeholder, rewrite, save_model, weights


def test_small_weights_become_constants_and_large_ones_stay(tmp_path):
    kernel, bias = tf.Variable(weights(8, 8)), tf.Variable(weights(8))
    path = save_model(tmp_path / "m", lambda x: x @ kernel + bias, [None, 8], k=kernel, b=bias)
    assert op_counts(rewrite(path, "freeze").model)["ReadVariableOp"] == 0
    partly = rewrite(path, "freeze:max_bytes=100")
    assert op_counts(partly.model)["ReadVariableOp"] == 1
    assert decline_reasons(partly) == {"the variable is larger than max_bytes"}


def test_a_shared_function_gets_each_callers_weights(tmp_path):
    first, second = (tf.Variable(weights(3, 3, seed=seed)) for seed in range(2))
    layer = tf.function(lambda x, kernel: tf.tanh(x @ kernel))
    path = save_model(
        tmp_path / "m", lambda x: layer(layer(x, first), second), [None, 3], a=first, b=second
    )
    assert op_counts(rewrite(path, "freeze").model)["ReadVariableOp"] == 0


def test_embeddings_and_loops_are_frozen(tmp_path):
    table, kernel = tf.Variable(weights(7, 3)), tf.Variable(weights(3, 3))

    def serve(ids):
        start = tf.gather(table, ids)
        return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, h @ kernel), (0, start))[1]

    spec = tf.TensorSpec([None], tf.int32)
    path = save_model(tmp_path / "m", serve, spec, table=table, kernel=kernel)
    assert (
        op_counts(rewrite(path, "freeze").model)
        .keys()
        .isdisjoint({"ReadVariableOp", "ResourceGather"})
    )


def test_a_variable_that_another_signature_writes_stays(tmp_path):
    module = tf.Module()
    module.offset, module.scale = tf.Variable(1.0), tf.Variable(2.0)
    scalar = [tf.TensorSpec([])]
    signatures = {
        "serving_default": tf.function(lambda x: x * module.scale + module.offset, scalar),
        "shift": tf.function(lambda x: module.offset.assign_add(x), scalar),
    }
    tf.saved_model.save(module, str(tmp_path / "m"), signatures=signatures)
    result = rewrite(tmp_path / "m", "freeze")
    assert op_counts(result.model)["ReadVariableOp"] == 1
    assert decline_reasons(result) == {"the model may write the variable"}


def test_a_variable_that_the_init_op_writes_stays(tmp_path):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        x = placeholder(None, 3)
        fixed, reset = (tf.compat.v1.Variable(weights(3), use_resource=False) for _ in range(2))
        session.run(tf.compat.v1.global_variables_initializer())
        tf.compat.v1.saved_model.simple_save(
            session,
            str(tmp_path / "m"),
            {"x": x},
            {"y": x * fixed + reset},
            legacy_init_op=tf.group(reset.assign(np.ones(3))),
        )
    result = rewrite(tmp_path / "m", "freeze")
    assert op_counts(result.model)["VariableV2"] == 1
    assert decline_reasons(result) == {"the model may write the variable"}


def test_a_bare_graph_has_no_values_to_freeze(tmp_path):
    with tf.Graph().as_default() as graph:
        placeholder(3) * tf.Variable(weights(3))
    (tmp_path / "g.pb").write_bytes(graph.as_graph_def().SerializeToString())
    result = graphopt.rewrite(tmp_path / "g.pb", "freeze")
    assert decline_reasons(result) == {"no single checkpoint entry holds the variable"}
