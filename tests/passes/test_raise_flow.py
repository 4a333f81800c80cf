import contextlib

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.analysis.op_kinds import V1_CONTROL_FLOW
from tests.porting.test_export import exported
from tests.support import decline_reasons, op_counts, placeholder, rewrite, run, save_graph, weights


@contextlib.contextmanager
def tf1_control_flow():
    tf.compat.v1.disable_control_flow_v2()
    try:
        yield
    finally:
        tf.compat.v1.enable_control_flow_v2()


def scan(x):
    return tf.scan(lambda state, row: tf.tanh(state @ weights(3, 3) + row), x[:, None])


def nested(x):
    def step(index, x):
        def inner():
            return tf.while_loop(lambda j, _: j < index, lambda j, y: (j + 1, y * 0.9), (0, x))[1]

        return index + 1, tf.cond(x[0, 0] > 0, inner, lambda: x + 0.4)

    return tf.while_loop(lambda index, _: index < 4, step, (0, x))[1]


def branches(x):
    is_up = tf.reduce_sum(x) > 0
    first, second = tf.cond(is_up, lambda: (x * 2, tf.sin(x)), lambda: (-x, tf.ones([1, 3])))
    inner = lambda: tf.cond(x[0, 1] > 0, lambda: first + 1, lambda: second * x)  # noqa: E731
    return tf.cond(is_up, inner, lambda: first - second)


def growing(x):
    def step(index, found):
        return index + 1, found.write(index, x[: index + 1] * tf.cast(index, tf.float32))

    found = tf.TensorArray(tf.float32, 1, dynamic_size=True, infer_shape=False)
    return tf.while_loop(lambda index, _: index < tf.shape(x)[0], step, (0, found))[1].concat()


def partly_unstacked(x):
    def step(index, items):
        return index + 1, items.write(index, items.read(index - 1) * 2)

    items = tf.TensorArray(tf.float32, 5, clear_after_read=False).unstack(x[:2])
    return tf.while_loop(lambda index, _: index < 5, step, (2, items))[1].stack()


def without_a_loop(x):
    return tf.TensorArray(tf.float32, 2).write(0, x).write(1, -x).stack()


FORMS = [scan, nested, branches, growing, partly_unstacked, without_a_loop]


def tf1_graph(path, form):
    with tf1_control_flow():
        graph = save_graph(path, lambda: tf.identity(form(placeholder(None, 3)), "y"))
    return graphopt.load(graph, outputs="y")


@pytest.mark.parametrize("form", FORMS)
def test_no_tf1_control_flow_is_left(tmp_path, form):
    model = tf1_graph(tmp_path / "g.pb", form)
    result = rewrite(model, "raise-flow")
    assert not [op for op in op_counts(result.model) if op in V1_CONTROL_FLOW or "Array" in op]
    for seed in range(6):
        x = weights(4, 3, seed=seed)
        np.testing.assert_allclose(run(result.model, x=x)["y"], run(model, x=x)["y"], atol=1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_they_export(tmp_path, in_process, form, target):
    exported(tf1_graph(tmp_path / "g.pb", form), target, tmp_path, inputs={"x": weights(4, 3)})


def test_a_loop_that_writes_a_tf1_variable_stays(tmp_path):
    def counting(x):
        total = tf.compat.v1.Variable(0.0, use_resource=False)
        step = lambda i: i + tf.cast(tf.compat.v1.assign(total, 1.0), tf.int32)  # noqa: E731
        return x + tf.cast(tf.while_loop(lambda i: i < 3, step, [0]), tf.float32)

    result = graphopt.rewrite(tf1_graph(tmp_path / "g.pb", counting), "raise-flow")
    assert decline_reasons(result) == {"it writes a TF1 variable"}


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_a_tf2_list_that_grows_exports_too(tmp_path, in_process, target):
    def stacked(x):
        found = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        step = lambda i, found: (i + 1, found.write(i, tf.sin(x[i:] + 1)[0]))  # noqa: E731
        return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, (0, found))[1].stack()

    graph = save_graph(tmp_path / "g.pb", lambda: tf.identity(stacked(placeholder(None, 3)), "y"))
    exported(graph, target, tmp_path, outputs="y")


def test_a_graph_that_was_frozen_with_its_training_branch_is_repaired(tmp_path, in_process):
    v1, mean = tf.compat.v1, weights(3)

    def build():
        x, held = placeholder(None, 3), v1.Variable(mean, name="mean", use_resource=False)

        def learn():
            with tf.control_dependencies([v1.assign_sub(held, 0.1 * (held - x[0]))]):
                return tf.reduce_mean(x, 0)

        is_training = v1.placeholder_with_default(False, (), "training")
        tf.subtract(x, v1.cond(is_training, learn, lambda: tf.identity(held)), "y")

    with tf1_control_flow():
        path = save_graph(tmp_path / "g.pb", build)
    frozen = v1.graph_util.extract_sub_graph(v1.GraphDef.FromString(path.read_bytes()), ["y"])
    (node,) = (node for node in frozen.node if node.name == "mean")
    node.CopyFrom(v1.NodeDef(name="mean", op="Const", attr={"dtype": node.attr["dtype"]}))
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(mean))
    path.write_bytes(frozen.SerializeToString())
    assert {blocker.remedy for blocker in graphopt.inspect(path, "cpu").blockers} == {
        "drop-training"
    }
    assert graphopt.inspect(path, "onnx").works
    for target in ("graphdef", "onnx"):
        x = weights(2, 3)
        np.testing.assert_allclose(run(exported(path, target, tmp_path), x=x)["y"], x - mean, 1e-6)


def test_tflite_convolves_behind_a_branch_that_may_find_nothing(tmp_path, in_process):
    def detect(x):
        found = tf.cond(x[0, 0] > 0, lambda: x, lambda: tf.zeros([0, 3]))
        kept = tf.image.non_max_suppression(tf.pad(found, [[0, 0], [1, 0]]), found[:, 0], 3)
        pixels = tf.gather(found, kept)[:, None, None]
        return tf.nn.conv2d(pixels, weights(1, 1, 3, 2), 1, "VALID")

    exported(
        tf1_graph(tmp_path / "g.pb", detect), "tflite", tmp_path, inputs={"x": abs(weights(4, 3))}
    )
