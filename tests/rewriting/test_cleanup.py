import tensorflow as tf

import graphopt
from graphopt.ir.traversal import ancestors
from tests.support import op_counts, placeholder, rewrite, save_graph, save_model, weights


def test_an_unread_read_stays_where_its_handle_orders_a_write(tmp_path):
    def build():
        handle = tf.compat.v1.Variable(1.0, use_resource=True).handle
        first = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32, name="first")
        with tf.control_dependencies([first.op]):
            later = tf.identity(handle)
        with tf.control_dependencies([tf.raw_ops.ReadVariableOp(resource=later, dtype="float32")]):
            write = tf.raw_ops.AssignVariableOp(resource=handle, value=placeholder(), name="write")
        with tf.control_dependencies([write]):
            tf.identity(first, "y")

    path = save_graph(tmp_path / "g.pb", build)
    main = graphopt.rewrite(path, "simplify", outputs=["y"], verify=False).model.program.main
    assert main.value("first").node in ancestors(main.find("AssignVariableOp"))


def test_a_folded_read_goes_though_it_follows_an_assertion(tmp_path):
    kernel, scale = tf.Variable(weights(4, 4)), tf.Variable(weights(4))
    layer = tf.function(lambda x: x @ kernel * scale, autograph=False)

    def model(x):
        with tf.control_dependencies([tf.Assert(tf.size(x) > 0, ["empty"])]):
            return layer(tf.identity(x))

    path = save_model(tmp_path / "m", model, [None, 4], kernel=kernel, scale=scale)
    assert op_counts(rewrite(path, "simplify", "fold-affine").model)["ReadVariableOp"] == 0
